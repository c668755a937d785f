//! The attributes of lockrt.
