//! The client of the outside service that charges cards and checks identities.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use crate::identity::{Person, Verdict};

#[derive(Clone)]
pub(crate) struct Vendor {
    http: reqwest::Client,
    url: String,
}

#[derive(Serialize)]
struct Charge {
    order: i64,
    cents: i64,
}

impl Vendor {
    pub(crate) fn new(url: &str) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .timeout(Duration::from_secs(30))
            .build()?;
        let url = url.trim_end_matches('/').to_owned();
        Ok(Self { http, url })
    }

    /// Returns the number of the receipt.
    pub(crate) async fn charge(&self, order: i64, cents: i64) -> reqwest::Result<i64> {
        self.post("charges", &Charge { order, cents }).await
    }

    pub(crate) async fn check(&self, person: &Person) -> reqwest::Result<Verdict> {
        self.post("identity-checks", person).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> reqwest::Result<T> {
        let request = self.http.post(format!("{}/{path}", self.url)).json(body);
        request.send().await?.error_for_status()?.json().await
    }
}
