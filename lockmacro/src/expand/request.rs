//! Writes the block that renders the keys and applies the options. With paths shortened,
//! `key = "order:<id>", ttl = "10s"` gives:
//!
//! ```text
//! {
//!     let mut keys = Keys::new(None, "order:<id>");
//!     Keys::text(&mut keys, "order:");
//!     KeyValue::write(&id, &mut keys);
//!     Keys::end_key(&mut keys);
//!     Keys::lock(keys).ttl(Duration::new(10, 0))
//! }
//! ```

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use syn::spanned::Spanned;
use syn::{Expr, Index};

use super::{generate, private};
use crate::attribute::Attribute;
use crate::function::Function;
use crate::keys::KeySource;
use crate::options::{Options, Wait};
use crate::template::{Part, Step};
use crate::values::{Value, ungroup};

pub(super) fn build(attribute: Attribute, options: &Options, function: &Function) -> TokenStream {
    let private = private(options);
    let (declare_locker, locker) = match &options.locker {
        // The coercion accepts a locker, a reference, and anything that dereferences to one.
        Some(locker) => (
            generate!(at locker.span() => let __lockrt_locker: &#private::Locker = &(#locker);),
            generate!(::core::option::Option::Some(__lockrt_locker)),
        ),
        None => (TokenStream::new(), generate!(::core::option::Option::None)),
    };
    let label = label(&options.keys).unwrap_or_else(|| function.name());
    let keys = options
        .keys
        .iter()
        .map(|source| write_keys(source, &private));
    let finish = match attribute {
        Attribute::Lock => generate!(lock),
        Attribute::SingleFlight => generate!(flight),
    };
    let settings = settings(options, &private);
    generate!({
        #declare_locker
        let mut __lockrt_keys = #private::Keys::new(#locker, #label);
        #(#keys)*
        #private::Keys::#finish(__lockrt_keys) #(.#settings)*
    })
}

/// What metrics and spans call the lock: its templates, unless a key is computed.
fn label(keys: &[KeySource]) -> Option<String> {
    let template = |source: &KeySource| match source {
        KeySource::Template(literal, _) => Some(literal.value()),
        KeySource::One(_) | KeySource::Many(_) => None,
    };
    Some(
        keys.iter()
            .map(template)
            .collect::<Option<Vec<_>>>()?
            .join(", "),
    )
}

fn write_keys(source: &KeySource, private: &TokenStream) -> TokenStream {
    let strings = match source {
        KeySource::Template(literal, parts) => {
            let parts = parts
                .iter()
                .map(|part| write_part(part, literal.span(), private));
            return generate!(#(#parts)* #private::Keys::end_key(&mut __lockrt_keys););
        }
        KeySource::One(key) => generate!(at key.span() => [&(#key)]),
        // A collection that is named outright is only borrowed, since the body gets it too.
        KeySource::Many(keys) if matches!(ungroup(keys), Expr::Path(_) | Expr::Field(_)) => {
            generate!(at keys.span() => #keys.iter())
        }
        KeySource::Many(keys) => generate!(#keys),
    };
    generate!(#private::KeyList::write(#strings, &mut __lockrt_keys);)
}

fn write_part(part: &Part<Ident>, template: Span, private: &TokenStream) -> TokenStream {
    let (root, steps, hashed) = match part {
        Part::Text(text) => return generate!(#private::Keys::text(&mut __lockrt_keys, #text);),
        Part::Placeholder {
            root,
            steps,
            hashed,
        } => (root, steps, *hashed),
    };
    // With the literal's own span, the compiler would suggest replacing all of it with a field.
    let template = Span::mixed_site().located_at(template);
    let steps = steps.iter().map(|step| match step {
        Step::Field(name) => {
            let field = Ident::new_raw(name, template);
            generate!(#field)
        }
        Step::Index(index) => {
            let index = Index {
                index: *index,
                span: template,
            };
            generate!(#index)
        }
        Step::Call(name) => {
            let method = Ident::new_raw(name, template);
            generate!(at template => #method())
        }
    });
    let write = if hashed {
        generate!(write_hashed)
    } else {
        generate!(write)
    };
    let value = generate!(at template => &#root #(.#steps)*);
    generate!(#private::KeyValue::#write(#value, &mut __lockrt_keys);)
}

/// One call on the request for each option that is set.
fn settings(options: &Options, private: &TokenStream) -> Vec<TokenStream> {
    let wait = options.wait.as_ref().map(|wait| match wait {
        Wait::Forever => generate!(wait_forever()),
        Wait::AtMost(limit) => call("wait", duration(limit)),
    });
    let set_duration =
        |method, value: &Option<_>| value.as_ref().map(|value| call(method, duration(value)));
    let set_count =
        |method, value: &Option<_>| value.as_ref().map(|value| call(method, count(value)));
    let settings = [
        wait,
        set_duration("ttl", &options.ttl),
        set_duration("retry_delay", &options.retry_delay),
        set_duration("max_hold", &options.max_hold),
        set_duration("min_hold", &options.min_hold),
        set_duration("keep", &options.keep),
        set_count("retries", &options.retries),
        set_count("permits", &options.permits),
        options.reads.then(|| generate!(mode(#private::Mode::Read))),
        options
            .finishes_after_loss
            .then(|| generate!(on_lost(#private::OnLost::Finish))),
    ];
    settings.into_iter().flatten().collect()
}

fn call(method: &str, argument: TokenStream) -> TokenStream {
    let method = Ident::new(method, Span::mixed_site());
    generate!(#method(#argument))
}

fn duration(value: &Value<Duration>) -> TokenStream {
    match value {
        Value::Known(duration) => {
            let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
            generate!(::core::time::Duration::new(#seconds, #nanos))
        }
        Value::Computed(expr) => typed(expr, &generate!(::core::time::Duration)),
    }
}

fn count(value: &Value<u32>) -> TokenStream {
    match value {
        Value::Known(count) => generate!(#count),
        Value::Computed(expr) => typed(expr, &generate!(::core::primitive::u32)),
    }
}

/// Makes a mismatch an error about the user's expression alone, not about a method of the request.
fn typed(expr: &Expr, ty: &TokenStream) -> TokenStream {
    generate!({
        let __lockrt_value: #ty = #expr;
        __lockrt_value
    })
}
