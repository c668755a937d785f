//! The annotated function. Its signature is never changed, and its body stays unparsed tokens so
//! that a half-written body does not break the attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, Result, ReturnType, Signature, Token, Type, Visibility, braced, parse_quote_spanned,
    token,
};

use crate::async_trait::{self, Original};
use crate::attribute::Attribute;
use crate::bindings::Bindings;
use crate::errors::fail;

pub(crate) struct Function {
    item: Item,
    pub(crate) bindings: Bindings,
    /// The type of the body's value, in a form that an expression can name.
    pub(crate) output: Type,
    /// The user's statements in the user's braces, whose edition decides when temporaries drop.
    pub(crate) block: TokenStream,
}

struct Item {
    outer_attrs: Vec<syn::Attribute>,
    visibility: Visibility,
    signature: Signature,
    braces: token::Brace,
    inner_attrs: Vec<syn::Attribute>,
    statements: TokenStream,
}

impl Function {
    pub(crate) fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let item = (|input: ParseStream<'_>| Item::parse(attribute, input)).parse2(tokens)?;
        item.check_not_stacked(attribute)?;
        let Original {
            bindings,
            mut output,
            block,
        } = item.original(attribute)?;
        match output {
            Type::Never(_) => output = parse_quote_spanned!(output.span()=> _),
            _ => EraseImplTrait.visit_type_mut(&mut output),
        }
        Ok(Self {
            item,
            bindings,
            output,
            block,
        })
    }

    pub(crate) fn name(&self) -> String {
        self.item.signature.ident.to_string()
    }

    /// Whether an attribute that expands after this one may use the parameters, as `#[instrument]` does.
    pub(crate) fn may_have_later_macros(&self) -> bool {
        const INERT: &[&str] = &[
            "allow", "cfg", "deny", "doc", "expect", "forbid", "inline", "must_use", "warn",
        ];
        let is_inert = |attr: &syn::Attribute| INERT.iter().any(|name| attr.path().is_ident(name));
        !self.item.outer_attrs.iter().all(is_inert)
    }

    /// Puts `statements` in the user's braces. Lints such as `dead_code`, and coverage, skip code
    /// whose braces come from a macro.
    pub(crate) fn in_braces(&self, statements: impl ToTokens) -> TokenStream {
        self.item.in_braces(statements)
    }

    /// The function with the statements `body` in place of the user's block.
    pub(crate) fn with_body(&self, mut body: TokenStream) -> TokenStream {
        let Item {
            outer_attrs,
            visibility,
            signature,
            inner_attrs,
            statements,
            ..
        } = &self.item;
        if async_trait::has_rewritten(signature) {
            body = async_trait::replace_block(statements.clone(), &body);
        }
        let block = self.in_braces(quote!(#(#inner_attrs)* #body));
        quote!(#(#outer_attrs)* #visibility #signature #block)
    }
}

impl Item {
    fn parse(attribute: Attribute, input: ParseStream<'_>) -> Result<Self> {
        let outer_attrs = input.call(syn::Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let signature: Signature = input.parse().map_err(|_| {
            let message = format!("{attribute} only applies to functions; put it on an `async fn`");
            Error::new(Span::call_site(), message)
        })?;
        if input.peek(Token![;]) {
            let problem = format!("{attribute} needs a function with a body");
            return fail(
                &signature.ident,
                format!("{problem}; put it on this method in each impl"),
            );
        }
        let content;
        Ok(Self {
            outer_attrs,
            visibility,
            signature,
            braces: braced!(content in input),
            inner_attrs: content.call(syn::Attribute::parse_inner)?,
            statements: content.parse()?,
        })
    }

    fn check_not_stacked(&self, attribute: Attribute) -> Result<()> {
        let is_same = |attr: &&syn::Attribute| {
            attr.path()
                .segments
                .last()
                .is_some_and(|last| last.ident == attribute.name())
        };
        let Some(second) = self.outer_attrs.iter().find(is_same) else {
            return Ok(());
        };
        let message = match attribute {
            Attribute::Lock => {
                "stacked locks are taken one by one, which can deadlock; name them all in one attribute, with `keys = [\"first\", \"second\"]`"
            }
            Attribute::SingleFlight => {
                "a function shares its result under one key; remove one `#[single_flight]`"
            }
        };
        fail(second, message)
    }

    fn original(&self, attribute: Attribute) -> Result<Original> {
        let signature = &self.signature;
        if async_trait::has_rewritten(signature) {
            return async_trait::original(signature, self.statements.clone()).ok_or_else(|| {
                let problem = format!("{attribute} cannot find the body in this `#[async_trait]` method");
                let remedy = "put it above the method's other attributes, or on a plain `async fn` that the method calls";
                Error::new(signature.ident.span(), format!("{problem}; {remedy}"))
            });
        }
        if signature.asyncness.is_none() {
            let remedy = "add `async`, or move this attribute above one that removes it, such as `#[tokio::test]`";
            return fail(
                signature.fn_token,
                format!("{attribute} needs an `async fn`; {remedy}"),
            );
        }
        let mut bindings = Bindings::default();
        for parameter in &signature.inputs {
            bindings.add_parameter(parameter);
        }
        let output = match &signature.output {
            ReturnType::Type(_, output) => (**output).clone(),
            ReturnType::Default => {
                parse_quote_spanned!(Span::mixed_site().located_at(signature.ident.span())=> ())
            }
        };
        Ok(Original {
            bindings,
            output,
            block: self.in_braces(&self.statements),
        })
    }

    fn in_braces(&self, statements: impl ToTokens) -> TokenStream {
        let mut block = TokenStream::new();
        self.braces
            .surround(&mut block, |inside| statements.to_tokens(inside));
        block
    }
}

/// `Result<impl Display, E>` becomes `Result<_, E>`.
struct EraseImplTrait;

impl VisitMut for EraseImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        let bare = match &*ty {
            Type::Paren(parenthesized) => &parenthesized.elem,
            other => other,
        };
        match bare {
            Type::ImplTrait(bounds) => *ty = parse_quote_spanned!(bounds.impl_token.span=> _),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
