//! The `axum` feature.

use anyhow::Result;
use axum_core::response::IntoResponse;
use http_body_util::BodyExt;
use lockrt::Error;

use crate::stage::Stage;

#[tokio::test]
async fn a_response_tells_when_to_retry_and_no_secret() -> Result<()> {
    let stage = Stage::enter().await?;
    let (key, cause) = (|| "secret:key".to_owned(), || "secret-host:6379".to_owned());
    let cases = [
        (Error::Busy { key: key() }, 409),
        (
            Error::Unavailable {
                key: key(),
                cause: cause(),
            },
            503,
        ),
        (
            Error::Lost {
                key: key(),
                cause: cause(),
            },
            503,
        ),
        (Error::Closed { key: key() }, 503),
        (Error::Deadlock { key: key() }, 500),
        (
            Error::InvalidRequest {
                key: key(),
                cause: cause(),
            },
            500,
        ),
        (Error::Config { cause: cause() }, 500),
    ];
    for (error, status) in cases {
        let (head, body) = Err::<(), _>(error.clone()).into_response().into_parts();
        assert_eq!(head.status, status, "{error}");
        let retry_after = head
            .headers
            .get("retry-after")
            .map(|value| value.as_bytes());
        assert_eq!(retry_after, (status != 500).then_some(&b"1"[..]), "{error}");
        let sent = format!("{:?} {:?}", head.headers, body.collect().await?.to_bytes());
        assert!(!sent.contains("secret"), "{sent}");
        // What the client is not told, the operator is.
        let logged = stage.logged(&["request failed", &error.to_string()]);
        assert_eq!(logged.len(), usize::from(status != 409), "{error}");
    }
    Ok(())
}
