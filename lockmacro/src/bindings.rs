//! The variables that a function's parameters bind.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Attribute, FnArg, LitStr, Macro, Pat, PatIdent, Result, Token};

use crate::errors::{fail, suggest};

#[derive(Default)]
pub(crate) struct Bindings {
    /// `self`, or the variable that `#[async_trait]` moved it to.
    pub(crate) receiver: Option<Ident>,
    named: Vec<Binding>,
    has_macro_pattern: bool,
}

pub(crate) struct Binding {
    /// The user's own token, which carries the hygiene of the place that declared it.
    pub(crate) variable: Ident,
    pub(crate) mutability: Option<Token![mut]>,
    /// The parameter's `cfg` and `allow` attributes, which statements about it must repeat.
    pub(crate) attrs: Vec<Attribute>,
}

impl Binding {
    pub(crate) fn name(&self) -> String {
        self.variable.unraw().to_string()
    }
}

impl Bindings {
    pub(crate) fn add_parameter(&mut self, parameter: &FnArg) {
        match parameter {
            FnArg::Receiver(receiver) => self.receiver = Some(receiver.self_token.into()),
            FnArg::Typed(typed) => self.add_pattern(&typed.attrs, &typed.pat),
        }
    }

    pub(crate) fn add_pattern(&mut self, attrs: &[Attribute], pattern: &Pat) {
        Collector {
            bindings: self,
            attrs,
        }
        .visit_pat(pattern);
    }

    /// In the order of declaration. Under `cfg`, one name may come twice.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Binding> {
        self.named.iter()
    }

    /// The variable that a placeholder in `template` starts at. Only parameters count, so that a
    /// static of the same name is never picked up by accident.
    pub(crate) fn resolve(&self, name: &str, template: &LitStr) -> Result<Ident> {
        let found = match name {
            "self" => self.receiver.as_ref(),
            _ => self
                .iter()
                .find(|binding| binding.name() == name)
                .map(|binding| &binding.variable),
        };
        match found {
            Some(variable) => Ok(located(variable, template.span())),
            None if self.has_macro_pattern && name != "self" => {
                Ok(Ident::new_raw(name, template.span()))
            }
            None => fail(
                template,
                format!("`<{name}>` names no parameter; {}", self.remedy_for(name)),
            ),
        }
    }

    fn remedy_for(&self, name: &str) -> String {
        let names: Vec<_> = self.iter().map(Binding::name).collect();
        let receiver = self.receiver.iter().map(|_| "self");
        // Names with two underscores are those that other macros made up.
        let visible = names
            .iter()
            .map(String::as_str)
            .filter(|name| !name.starts_with("__"));
        let valid: Vec<_> = receiver.chain(visible).collect();
        if valid.is_empty() {
            return "add the parameter, or write `<<` for a literal `<`".to_owned();
        }
        suggest(name, &valid, |name| format!("<{name}>"))
    }

    /// Points each `self` in the attribute's own tokens at the receiver, wherever it now is.
    pub(crate) fn resolve_self(&self, tokens: TokenStream) -> TokenStream {
        let Some(receiver) = &self.receiver else {
            return tokens;
        };
        let mut tokens = tokens.into_iter().peekable();
        let mut resolved = TokenStream::new();
        while let Some(token) = tokens.next() {
            let starts_path =
                matches!(tokens.peek(), Some(TokenTree::Punct(next)) if next.as_char() == ':');
            resolved.extend([match token {
                TokenTree::Ident(word) if word == "self" && !starts_path => {
                    located(receiver, word.span()).into()
                }
                TokenTree::Group(group) => {
                    let mut copy = Group::new(group.delimiter(), self.resolve_self(group.stream()));
                    copy.set_span(group.span());
                    copy.into()
                }
                other => other,
            }]);
        }
        resolved
    }
}

/// The same variable, with errors about it shown at `place`.
fn located(variable: &Ident, place: proc_macro2::Span) -> Ident {
    let mut variable = variable.clone();
    variable.set_span(variable.span().located_at(place));
    variable
}

struct Collector<'a> {
    bindings: &'a mut Bindings,
    attrs: &'a [Attribute],
}

impl Visit<'_> for Collector<'_> {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        let repeated =
            |attr: &&Attribute| attr.path().is_ident("cfg") || attr.path().is_ident("allow");
        self.bindings.named.push(Binding {
            variable: pattern.ident.clone(),
            // In `ref mut name` it is the reference that is mutable, not the variable.
            mutability: pattern.mutability.filter(|_| pattern.by_ref.is_none()),
            attrs: self.attrs.iter().filter(repeated).cloned().collect(),
        });
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_macro(&mut self, _: &Macro) {
        self.bindings.has_macro_pattern = true;
    }
}
