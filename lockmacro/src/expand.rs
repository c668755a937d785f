//! Writes the function's new body. With paths shortened,
//!
//! ```text
//! #[distributed_lock(key = "order:<id>", ttl = "10s")]
//! async fn pay(id: u64, tx: Tx) -> Result<Receipt, AppError> { BODY }
//! ```
//!
//! gets this one:
//!
//! ```text
//! let request = { /* see `request` */ };
//! match enter(request).await {
//!     Ok(entered) => match Entered::run(entered, async move {
//!         let id = id;
//!         let tx = tx;
//!         if let Some(never) = None::<Result<Receipt, AppError>> { return never; }
//!         match () { () => { BODY } }
//!     }).await {
//!         Ok(value) => value,
//!         Err(error) => FromLockError::from_lock_error(error),
//!     },
//!     Err(error) => FromLockError::from_lock_error(error),
//! }
//! ```
//!
//! Generated tokens have the mixed-site span: the user's code cannot see their variables, and
//! lints know that they come from a macro.

mod request;

use proc_macro2::TokenStream;
use syn::spanned::Spanned;

use crate::arguments::Arguments;
use crate::attribute::Attribute;
use crate::bindings::Binding;
use crate::function::Function;
use crate::options::Options;

/// `quote!` with the mixed-site span; `at PLACE =>` shows errors in the tokens at that span.
macro_rules! generate {
    (at $place:expr => $($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site().located_at($place)=> $($tokens)*)
    };
    ($($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*)
    };
}
use generate;

pub(crate) fn body(
    attribute: Attribute,
    options: &Options,
    arguments: &Arguments,
    function: &Function,
) -> TokenStream {
    let request = request::build(attribute, options, function);
    let future = user_future(options, arguments, function);
    let run = match attribute {
        Attribute::Lock => run_locked(options, function, &future),
        Attribute::SingleFlight => run_shared(options, function, &future),
    };
    // The request is a statement of its own, so that no temporary of it lives across an await.
    generate! {
        let __lockrt_request = #request;
        #run
    }
}

/// The user's body with everything in scope that it expects, so that a mistake in the options
/// causes no further errors or warnings. It never runs, because the build fails.
pub(crate) fn body_after_error(
    options: &Options,
    arguments: &Arguments,
    function: &Function,
) -> TokenStream {
    let private = private(options);
    let lease = options.lease.iter().map(
        |name| generate!(let #name: &#private::Lease = ::core::option::Option::None.unwrap();),
    );
    let parameters = take_parameters(arguments, function);
    let block = typed_block(function);
    generate!(#(#lease)* #parameters #block)
}

fn private(options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    generate!(#runtime::__private)
}

fn run_locked(options: &Options, function: &Function, future: &TokenStream) -> TokenStream {
    let private = private(options);
    let lease = options
        .lease
        .iter()
        .map(|_| generate!(let __lockrt_lease = #private::Entered::lease(&__lockrt_entered);));
    let on_busy = options.on_busy.iter().map(
        |value| generate!(::core::result::Result::Err(#private::Error::Busy { .. }) => #value,),
    );
    let on_error = error_arm(options, function);
    generate! {
        match #private::enter(__lockrt_request).await {
            ::core::result::Result::Ok(__lockrt_entered) => {
                #(#lease)*
                match #private::Entered::run(__lockrt_entered, #future).await {
                    ::core::result::Result::Ok(__lockrt_value) => __lockrt_value,
                    #on_error
                }
            }
            #(#on_busy)*
            #on_error
        }
    }
}

fn run_shared(options: &Options, function: &Function, future: &TokenStream) -> TokenStream {
    let (private, output) = (private(options), &function.output);
    let on_error = error_arm(options, function);
    // With one span for the whole call, the compiler reports a missing `Serialize` once.
    let outcome = generate! { at output.span() =>
        <#output as #private::SharedResult>::checked(__lockrt_request).run(#future).await
    };
    generate! {
        match #outcome {
            ::core::result::Result::Ok(__lockrt_value) => __lockrt_value,
            #on_error
        }
    }
}

fn error_arm(options: &Options, function: &Function) -> TokenStream {
    let (private, output) = (private(options), &function.output);
    let value = match &options.on_error {
        Some(convert) => generate!(#private::convert_with::<#output>(#convert, __lockrt_error)),
        None => generate!(<#output as #private::FromLockError>::from_lock_error(__lockrt_error)),
    };
    generate!(::core::result::Result::Err(__lockrt_error) => #value,)
}

/// A future that owns the parameters, so that they drop with it: before the release.
fn user_future(options: &Options, arguments: &Arguments, function: &Function) -> TokenStream {
    // `self` cannot be declared again; a borrow of all of it makes the block capture all of it.
    let receiver = function.bindings.receiver.iter();
    let lease = options.lease.iter();
    let parameters = take_parameters(arguments, function);
    let block = typed_block(function);
    let block = function.in_braces(generate! {
        #(let _ = &#receiver;)*
        #(let #lease = &__lockrt_lease;)*
        #parameters
        #block
    });
    generate!(async move #block)
}

fn take_parameters(arguments: &Arguments, function: &Function) -> TokenStream {
    let take = |binding: &Binding| {
        let used_elsewhere = arguments.mention(&binding.name()) || function.may_have_later_macros();
        take_parameter(binding, used_elsewhere)
    };
    function.bindings.iter().map(take).collect()
}

/// Declares a parameter again. That captures it even if the body does not use it, gives it its
/// usual place in the drop order, and keeps the warnings about an unused variable or `mut`.
fn take_parameter(binding: &Binding, used_elsewhere: bool) -> TokenStream {
    let Binding {
        variable,
        mutability,
        attrs,
    } = binding;
    let allow = binding
        .name()
        .starts_with('_')
        .then(|| generate!(#[allow(clippy::no_effect_underscore_binding, clippy::used_underscore_binding)]));
    let attrs = generate!(#(#attrs)* #allow);
    let borrow = match mutability {
        Some(_) => generate!(#attrs let _ = &mut #variable;),
        None => generate!(#attrs let _ = &#variable;),
    };
    // The `mut` in the signature counts as used, and so does what only an attribute uses.
    let before = mutability.map(|_| &borrow);
    let after = used_elsewhere.then_some(&borrow);
    generate!(#before #attrs let #mutability #variable = #variable; #after)
}

/// An async block has no declared type, so a `return` that is never taken gives it the function's:
/// `?` and coercions need it. As a match arm, the user's braces draw no `unused_braces` warning.
fn typed_block(function: &Function) -> TokenStream {
    let Function { output, block, .. } = function;
    generate! {
        if let ::core::option::Option::Some(__lockrt_never) = ::core::option::Option::None::<#output> {
            return __lockrt_never;
        }
        match () {
            () => #block
        }
    }
}
