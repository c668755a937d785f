//! Finds the user's block in a method that `#[async_trait]` has already rewritten.
//!
//! That attribute sits on the impl, so it expands first and leaves this:
//!
//! ```text
//! fn pay<'life0, 'async_trait>(&'life0 self, __arg1: Path<u64>) -> Pin<Box<dyn Future<..>>> {
//!     Box::pin(async move {
//!         let __self = self;
//!         let Path(id) = { .. };
//!         let __ret: Receipt = { USER'S BLOCK };    // `let _: () = ..` without a return type
//!         __ret
//!     })
//! }
//! ```
//!
//! `#[instrument]` may have nested those statements in further blocks. The layout is private to
//! async-trait, so a body that does not match is refused: a lock around the mere creation of the
//! future would protect nothing.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, FnArg, Pat, Signature, Stmt, Type};

use crate::bindings::Bindings;
use crate::values::ungroup;

pub(crate) fn has_rewritten(signature: &Signature) -> bool {
    let mut lifetimes = signature.generics.lifetimes();
    signature.asyncness.is_none()
        && lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait")
}

/// The method as its author wrote it.
pub(crate) struct Original {
    pub(crate) bindings: Bindings,
    pub(crate) output: Type,
    pub(crate) block: TokenStream,
}

pub(crate) fn original(signature: &Signature, statements: TokenStream) -> Option<Original> {
    let mut original = None;
    edit(statements, |declarations, output, block| {
        original = Some(Original {
            bindings: bindings(signature, declarations),
            output: output.clone(),
            block: block.to_token_stream(),
        });
    });
    original
}

/// `statements` with the user's block replaced by a block of `body`.
pub(crate) fn replace_block(statements: TokenStream, body: &TokenStream) -> TokenStream {
    edit(statements, |_, _, block| {
        *block = Expr::Verbatim(quote!({ #body }))
    })
}

fn bindings(signature: &Signature, declarations: &[Stmt]) -> Bindings {
    let mut bindings = Bindings::default();
    for declaration in declarations {
        let Stmt::Local(local) = declaration else {
            continue;
        };
        match &local.pat {
            Pat::Ident(pattern) if pattern.ident == "__self" => {
                bindings.receiver = Some(pattern.ident.clone())
            }
            pattern => bindings.add_pattern(&local.attrs, pattern),
        }
    }
    // Only parameters of reference type are not declared again.
    for parameter in &signature.inputs {
        if matches!(parameter, FnArg::Typed(typed) if matches!(*typed.ty, Type::Reference(_))) {
            bindings.add_parameter(parameter);
        }
    }
    bindings
}

/// Calls `action` with the statements before the user's block, the block's type, and the block.
fn edit(statements: TokenStream, action: impl FnOnce(&[Stmt], &Type, &mut Expr)) -> TokenStream {
    let mut statements = Block::parse_within.parse2(statements).unwrap_or_default();
    let mut finder = Finder(Some(action));
    for statement in &mut statements {
        finder.visit_stmt_mut(statement);
    }
    quote!(#(#statements)*)
}

/// Acts on the outermost match only, since the user's block may hold look-alikes.
struct Finder<F>(Option<F>);

impl<F: FnOnce(&[Stmt], &Type, &mut Expr)> VisitMut for Finder<F> {
    fn visit_block_mut(&mut self, block: &mut Block) {
        for position in 0..block.stmts.len() {
            let (declarations, rest) = block.stmts.split_at_mut(position);
            if let Some((output, user_block)) = result_binding(&mut rest[0]) {
                if let Some(action) = self.0.take() {
                    action(declarations, output, user_block);
                }
                return;
            }
        }
        visit_mut::visit_block_mut(self, block);
    }
}

fn result_binding(statement: &mut Stmt) -> Option<(&Type, &mut Expr)> {
    let Stmt::Local(local) = statement else {
        return None;
    };
    let Pat::Type(typed) = &local.pat else {
        return None;
    };
    let is_result = match (&*typed.pat, &*typed.ty) {
        (Pat::Ident(pattern), _) => pattern.ident == "__ret",
        (Pat::Wild(_), Type::Tuple(tuple)) => tuple.elems.is_empty(),
        _ => false,
    };
    let value = &mut *local.init.as_mut()?.expr;
    (is_result && matches!(ungroup(value), Expr::Block(_))).then_some((&*typed.ty, value))
}
