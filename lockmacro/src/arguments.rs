//! The attribute's `name = value` pairs, before any of them has a meaning.

use proc_macro2::{Ident, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, LitStr, Result, Token};

use crate::attribute::Attribute;
use crate::errors::{Errors, fail, suggest};

pub(crate) struct Arguments {
    pairs: Punctuated<Argument, Token![,]>,
    source: String,
}

pub(crate) struct Argument {
    pub(crate) name: Ident,
    pub(crate) value: Expr,
}

impl Arguments {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let source = tokens.to_string();
        let pairs = Punctuated::parse_terminated.parse2(tokens)?;
        Ok(Self { pairs, source })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Argument> {
        self.pairs.iter().find(|argument| argument.name == name)
    }

    /// Whether `name` occurs as a word, also inside a template or a format string.
    pub(crate) fn mention(&self, name: &str) -> bool {
        self.source
            .split(|letter| !unicode_ident::is_xid_continue(letter))
            .any(|word| word == name)
    }

    pub(crate) fn are_all_known_to(&self, attribute: Attribute) -> bool {
        let known =
            |argument: &Argument| attribute.options().iter().any(|name| argument.name == name);
        self.pairs.iter().all(known)
    }

    pub(crate) fn check_names(&self, attribute: Attribute, errors: &mut Errors) {
        for (position, argument) in self.pairs.iter().enumerate() {
            let name = &argument.name;
            let repeated = self
                .pairs
                .iter()
                .take(position)
                .any(|earlier| earlier.name == *name);
            errors.keep(if repeated {
                fail(name, format!("`{name}` is given twice; remove one"))
            } else {
                check_known(attribute, name)
            });
        }
    }
}

fn check_known(attribute: Attribute, name: &Ident) -> Result<()> {
    let word = name.to_string();
    let (options, other) = (attribute.options(), attribute.other());
    if options.contains(&word.as_str()) {
        Ok(())
    } else if other.options().contains(&word.as_str()) {
        let problem = format!("`{name}` is an option of {other}, not of {attribute}");
        fail(name, format!("{problem}; remove it or use that attribute"))
    } else {
        let remedy = suggest(&word, options, str::to_owned);
        fail(name, format!("unknown option `{name}`; {remedy}"))
    }
}

impl Parse for Argument {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if input.peek(LitStr) {
            let text = input.parse::<LitStr>()?.token();
            return fail(
                &text,
                format!("this value has no option name; write `key = {text}`"),
            );
        }
        if !input.peek(Ident::peek_any) {
            return Err(input.error("expected an option; write `name = value`"));
        }
        let name = Ident::parse_any(input)?;
        let has_equals = input.parse::<Option<Token![=]>>()?.is_some();
        if !has_equals || input.is_empty() || input.peek(Token![,]) {
            return fail(
                &name,
                format!("`{name}` needs a value; write `{name} = ...`"),
            );
        }
        let value = input.parse()?;
        Ok(Self { name, value })
    }
}
