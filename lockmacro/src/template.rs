//! The syntax of key templates.
//!
//! ```text
//! template    = (text | "<<" | placeholder)*
//! placeholder = "<" name ("." (name | name "()" | index))* (":hash")? ">"
//! ```

use unicode_ident::{is_xid_continue, is_xid_start};

#[cfg(test)]
mod tests;

/// `Root` is a placeholder's first name: its text after parsing, the variable after resolving.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part<Root> {
    Text(String),
    Placeholder {
        root: Root,
        steps: Vec<Step>,
        hashed: bool,
    },
}

/// Names are stored without `r#`, and each of them is valid as a raw identifier.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Field(String),
    Index(u32),
    Call(String),
}

impl<Root> Part<Root> {
    pub(crate) fn resolve<T, E>(
        self,
        find: impl FnOnce(Root) -> Result<T, E>,
    ) -> Result<Part<T>, E> {
        Ok(match self {
            Self::Text(text) => Part::Text(text),
            Self::Placeholder {
                root,
                steps,
                hashed,
            } => Part::Placeholder {
                root: find(root)?,
                steps,
                hashed,
            },
        })
    }
}

/// Splits a template into parts; no text part is empty or follows another.
///
/// An error quotes the placeholder, because the compiler can only underline the whole literal.
pub(crate) fn parse(template: &str) -> Result<Vec<Part<String>>, String> {
    let mut parts = Vec::new();
    let mut rest = template;
    while let Some((text, after)) = rest.split_once('<') {
        push_text(&mut parts, text);
        if let Some(after) = after.strip_prefix('<') {
            push_text(&mut parts, "<");
            rest = after;
            continue;
        }
        let (inside, ending) = after.split_at(after.find(['<', '>']).unwrap_or(after.len()));
        let quoted = inside.escape_debug();
        rest = ending.strip_prefix('>').ok_or_else(|| {
            format!("`<{quoted}` is not closed; add `>`, or write `<<` for a literal `<`")
        })?;
        parts.push(placeholder(inside).map_err(|fault| format!("`<{quoted}>` {fault}"))?);
    }
    push_text(&mut parts, rest);
    Ok(parts)
}

fn push_text(parts: &mut Vec<Part<String>>, text: &str) {
    match parts.last_mut() {
        Some(Part::Text(earlier)) => earlier.push_str(text),
        _ if text.is_empty() => {}
        _ => parts.push(Part::Text(text.to_owned())),
    }
}

fn placeholder(inside: &str) -> Result<Part<String>, &'static str> {
    let (path, hashed) = match inside.split_once(':') {
        None => (inside, false),
        Some((path, modifier)) if modifier.trim() == "hash" => (path, true),
        Some(_) => return Err("has an unknown modifier; the only one is `:hash`"),
    };
    let mut segments = path.split('.').map(str::trim);
    let root = segments
        .next()
        .and_then(|first| if first == "self" { Some(first.to_owned()) } else { name(first) })
        .ok_or("does not start with a parameter's name; write one, as in `<id>`, or `<<` for a literal `<`")?;
    let steps = segments.map(step).collect::<Option<_>>().ok_or(
        "is not a valid placeholder; after a dot write a field, a tuple index or a call without arguments",
    )?;
    Ok(Part::Placeholder {
        root,
        steps,
        hashed,
    })
}

fn step(segment: &str) -> Option<Step> {
    if let Some(method) = segment.strip_suffix("()") {
        name(method).map(Step::Call)
    } else if segment.starts_with(|first: char| first.is_ascii_digit()) {
        segment.parse().ok().map(Step::Index)
    } else {
        name(segment).map(Step::Field)
    }
}

fn name(segment: &str) -> Option<String> {
    let name = segment.strip_prefix("r#").unwrap_or(segment);
    let mut letters = name.chars();
    let well_formed = letters
        .next()
        .is_some_and(|first| first == '_' || is_xid_start(first))
        && letters.all(is_xid_continue);
    let cannot_be_raw = matches!(name, "_" | "self" | "Self" | "super" | "crate");
    (well_formed && !cannot_be_raw).then(|| name.to_owned())
}
