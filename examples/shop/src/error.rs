//! What can go wrong, and the HTTP answer to each.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

#[derive(Debug)]
pub(crate) enum ShopError {
    Lock(lockrt::Error),
    NotFound,
    Refused(&'static str),
    /// A later holder of the lock has written already.
    Overtaken,
    Internal(anyhow::Error),
}

/// All that `#[distributed_lock]` asks of an error type.
impl From<lockrt::Error> for ShopError {
    fn from(error: lockrt::Error) -> Self {
        Self::Lock(error)
    }
}

impl From<rusqlite::Error> for ShopError {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            rusqlite::Error::QueryReturnedNoRows => Self::NotFound,
            other => Self::Internal(other.into()),
        }
    }
}

impl From<reqwest::Error> for ShopError {
    fn from(error: reqwest::Error) -> Self {
        Self::Internal(error.into())
    }
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        match self {
            Self::Lock(error) => error.into_response(),
            Self::NotFound => StatusCode::NOT_FOUND.into_response(),
            Self::Refused(reason) => (StatusCode::UNPROCESSABLE_ENTITY, reason).into_response(),
            Self::Overtaken => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Self::Internal(error) => {
                tracing::error!("request failed: {error:#}");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}
