use axum_core::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::RETRY_AFTER;

use crate::Error;

/// `Busy` is 409; `Unavailable`, `Lost` and `Closed` are 503; all four have `Retry-After`. The
/// rest are 500. The body never shows a key or a server, so all but `Busy` are also logged.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let retry = [(RETRY_AFTER, "1")];
        match self {
            Self::Busy { .. } => {
                (StatusCode::CONFLICT, retry, "busy, try again shortly").into_response()
            }
            Self::Unavailable { .. } | Self::Lost { .. } | Self::Closed { .. } => {
                tracing::warn!(target: "lockrt", error = %self, "request failed");
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    retry,
                    "temporarily unavailable",
                )
                    .into_response()
            }
            _ => {
                tracing::error!(target: "lockrt", error = %self, "request failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "internal error").into_response()
            }
        }
    }
}
