//! What the attributes' generated code calls. None of it is public API.

pub use crate::api::run::{Entered, enter};
pub use crate::api::template::Keys;
