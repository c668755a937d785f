//! Runs the stages, and decides what to emit when one of them fails.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

use crate::arguments::Arguments;
use crate::attribute::Attribute;
use crate::expand;
use crate::function::Function;
use crate::options::Options;

pub(crate) fn run(attribute: Attribute, arguments: TokenStream, item: TokenStream) -> TokenStream {
    try_run(attribute, arguments, item.clone()).unwrap_or_else(|error| {
        // The item stays, so that its callers and editors still find it.
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_run(attribute: Attribute, arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function = Function::parse(attribute, item)?;
    let arguments = Arguments::parse(function.bindings.resolve_self(arguments))?;
    let (options, errors) = Options::check(attribute, &arguments, &function.bindings);
    Ok(match errors.finish() {
        Ok(()) => {
            let body = expand::body(attribute, &options, &arguments, &function);
            function.with_body(body)
        }
        Err(error) => {
            let error = error.into_compile_error();
            let body = expand::body_after_error(&options, &arguments, &function);
            let function = function.with_body(body);
            quote!(#error #function)
        }
    })
}
