//! The values of `key` and `keys`: templates tied to the function's parameters, or expressions.

use proc_macro2::Ident;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, LitStr, Result, Token};

use crate::arguments::Argument;
use crate::attribute::Attribute;
use crate::bindings::Bindings;
use crate::errors::{Errors, fail};
use crate::template::{self, Part};
use crate::values::{string, ungroup};

const MAX_KEYS: usize = 1000;
const MAX_KEY_BYTES: usize = 4096;
const DIGEST_BYTES: usize = 32;
const RESERVED_PREFIX: &str = "lockrt:";

pub(crate) enum KeySource {
    Template(LitStr, Vec<Part<Ident>>),
    /// An expression in a list, which is one string.
    One(Expr),
    /// An expression in place of the list, which yields strings.
    Many(Expr),
}

pub(crate) fn one(
    attribute: Attribute,
    key: &Argument,
    bindings: &Bindings,
) -> Result<Vec<KeySource>> {
    if let Some(literal) = string(&key.value) {
        return Ok(vec![read_template(literal, bindings)?]);
    }
    let alternative = match attribute {
        Attribute::Lock => ", or use `keys = [...]` for several keys or computed ones",
        Attribute::SingleFlight => "",
    };
    let remedy = format!("write a template such as `key = \"order:<id>\"`{alternative}");
    fail(
        &key.value,
        format!("`key` takes a string literal; {remedy}"),
    )
}

pub(crate) fn several(keys: &Argument, bindings: &Bindings) -> Result<Vec<KeySource>> {
    let value = &keys.value;
    if string(value).is_some() {
        return fail(
            value,
            "`keys` takes a list; put this in brackets, or use `key`",
        );
    }
    let Some(elements) = list(value) else {
        return Ok(vec![KeySource::Many(value.clone())]);
    };
    if elements.is_empty() {
        return fail(value, "`keys` is empty; name at least one lock");
    }
    if elements.len() > MAX_KEYS {
        let problem = format!("one call takes at most {MAX_KEYS} keys");
        return fail(
            &keys.name,
            format!("{problem}; lock one key that covers them all"),
        );
    }
    let mut errors = Errors::default();
    let sources = elements
        .into_iter()
        .filter_map(|element| match string(&element) {
            Some(literal) => errors.keep(read_template(literal, bindings)),
            None => Some(KeySource::One(element)),
        })
        .collect();
    errors.finish().map(|()| sources)
}

/// The elements of `[..]`, `&[..]` or `vec![..]`. Taken as plain expressions, the last two would
/// compile and lock their templates' unfilled text.
fn list(expr: &Expr) -> Option<Punctuated<Expr, Token![,]>> {
    match ungroup(expr) {
        Expr::Array(array) => Some(array.elems.clone()),
        Expr::Reference(reference) => list(&reference.expr),
        Expr::Macro(call) if call.mac.path.is_ident("vec") => {
            call.mac.parse_body_with(Punctuated::parse_terminated).ok()
        }
        _ => None,
    }
}

fn read_template(literal: &LitStr, bindings: &Bindings) -> Result<KeySource> {
    let at_literal = |message| Error::new_spanned(literal, message);
    let parts = template::parse(&literal.value()).map_err(at_literal)?;
    check_limits(&parts).map_err(at_literal)?;
    let mut errors = Errors::default();
    let parts = parts
        .into_iter()
        .filter_map(|part| errors.keep(part.resolve(|root| bindings.resolve(&root, literal))))
        .collect();
    errors
        .finish()
        .map(|()| KeySource::Template(literal.clone(), parts))
}

fn check_limits(parts: &[Part<String>]) -> std::result::Result<(), String> {
    let fixed_bytes = |part: &Part<String>| match part {
        Part::Text(text) => text.len(),
        Part::Placeholder { hashed: true, .. } => DIGEST_BYTES,
        Part::Placeholder { .. } => 0,
    };
    match parts.first() {
        None => Err("the key is empty; name the lock, as in \"order:<id>\"".to_owned()),
        Some(Part::Text(text)) if text.starts_with(RESERVED_PREFIX) => Err(format!(
            "keys that start with `{RESERVED_PREFIX}` are reserved; start it with something else"
        )),
        _ if parts.iter().map(fixed_bytes).sum::<usize>() > MAX_KEY_BYTES => Err(format!(
            "the key is over {MAX_KEY_BYTES} bytes long; shorten it"
        )),
        _ => Ok(()),
    }
}
