//! Reads one option's value as a duration, a count, a word, a name or a path.

use std::ops::RangeInclusive;
use std::time::Duration;

use proc_macro2::Ident;
use quote::ToTokens;
use syn::{Expr, ExprLit, Lit, LitStr, Path, Result, UnOp};

use crate::arguments::Argument;
use crate::errors::{fail, suggest};

/// A value that is checked now, or an expression that the runtime checks at each call.
pub(crate) enum Value<T> {
    Known(T),
    Computed(Box<Expr>),
}

/// The values that an option accepts, and how to say so after "use".
pub(crate) struct Limit<T>(pub(crate) RangeInclusive<T>, pub(crate) &'static str);

impl Argument {
    pub(crate) fn duration(&self, limit: &Limit<Duration>) -> Result<Value<Duration>> {
        let Self { name, value } = self;
        let Some(text) = string(value) else {
            return self.computed(format!(
                "`{name}` needs a unit; write a string such as `{name} = \"10s\"`, or a `Duration` expression"
            ));
        };
        let text = text.value();
        // humantime panics when the nanoseconds carry over into the largest count of seconds.
        let parsed = std::panic::catch_unwind(|| humantime::parse_duration(&text));
        match parsed.unwrap_or(Err(humantime::DurationError::NumberOverflow)) {
            Ok(duration) => self.within(duration, limit),
            Err(cause) => {
                let forever = if name == "wait" {
                    ", or \"forever\""
                } else {
                    ""
                };
                let remedy = format!("write it like \"250ms\", \"10s\" or \"1h 30m\"{forever}");
                fail(
                    value,
                    format!("`{name}` is not a duration ({cause}); {remedy}"),
                )
            }
        }
    }

    pub(crate) fn count(&self, limit: &Limit<u32>) -> Result<Value<u32>> {
        let Self { name, value } = self;
        match literal(value) {
            Some(Lit::Int(number)) => match number.base10_parse() {
                Ok(count) => self.within(count, limit),
                Err(_) => self.out_of_range(limit),
            },
            _ => self.computed(format!(
                "`{name}` is a count; write a whole number such as `{name} = 3`, or a `u32` expression"
            )),
        }
    }

    /// Whether the value is the word `chosen`; `default` is the only other one allowed.
    pub(crate) fn chooses(&self, chosen: &str, default: &str) -> Result<bool> {
        let Self { name, value } = self;
        let Some(word) = string(value).map(LitStr::value) else {
            let remedy = format!("write `{name} = \"{chosen}\"` or `{name} = \"{default}\"`");
            return fail(value, format!("`{name}` takes a string; {remedy}"));
        };
        if word != chosen && word != default {
            let remedy = suggest(&word, &[chosen, default], |word| format!("{word:?}"));
            return fail(value, format!("unknown `{name}` {word:?}; {remedy}"));
        }
        Ok(word == chosen)
    }

    pub(crate) fn variable(&self) -> Result<Ident> {
        let Self { name, value } = self;
        syn::parse2(value.to_token_stream()).or_else(|_| {
            fail(
                value,
                format!("`{name}` takes a name for a new variable; write `{name} = {name}`"),
            )
        })
    }

    pub(crate) fn path(&self) -> Result<Path> {
        let Self { name, value } = self;
        let path = match ungroup(value) {
            Expr::Path(path) => Some(path.path.clone()),
            other => string(other).and_then(|text| text.parse().ok()),
        };
        match path {
            Some(path) => Ok(path),
            None => fail(
                value,
                format!("`{name}` takes a path; write it like `{name} = my_facade::lockrt`"),
            ),
        }
    }

    /// An expression of a type that has no literals. Other attribute macros put code in strings.
    pub(crate) fn code(&self, example: &str) -> Result<Expr> {
        let Self { name, value } = self;
        if literal(value).is_some() {
            let remedy = format!("write it without quotes, like `{name} = {example}`");
            return fail(
                value,
                format!("`{name}` takes an expression, not a literal; {remedy}"),
            );
        }
        Ok(value.clone())
    }

    fn computed<T>(&self, message_for_literal: String) -> Result<Value<T>> {
        let unsigned = match ungroup(&self.value) {
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => &unary.expr,
            other => other,
        };
        match literal(unsigned) {
            Some(_) => fail(&self.value, message_for_literal),
            None => Ok(Value::Computed(Box::new(self.value.clone()))),
        }
    }

    fn within<T: PartialOrd>(&self, known: T, limit: &Limit<T>) -> Result<Value<T>> {
        if limit.0.contains(&known) {
            Ok(Value::Known(known))
        } else {
            self.out_of_range(limit)
        }
    }

    fn out_of_range<T>(&self, Limit(_, allowed): &Limit<T>) -> Result<Value<T>> {
        fail(
            &self.value,
            format!("`{}` is out of range; use {allowed}", self.name),
        )
    }
}

pub(crate) fn string(expr: &Expr) -> Option<&LitStr> {
    match literal(expr) {
        Some(Lit::Str(text)) => Some(text),
        _ => None,
    }
}

fn literal(expr: &Expr) -> Option<&Lit> {
    match ungroup(expr) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

/// Looks through the invisible group in which a `macro_rules!` fragment arrives.
pub(crate) fn ungroup(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungroup(&group.expr),
        other => other,
    }
}
