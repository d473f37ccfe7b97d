use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::{TIMEOUT, until};

#[derive(Clone)]
pub struct Endpoint {
    pub address: String,
    pub authorization: Option<String>,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub text: String,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self { status: response.status().as_u16(), text: response.text().await.unwrap() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn is_refusal(&self, status: u16, naming: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(self.json()["error"].as_str().unwrap().contains(naming), "{self:?} should name {naming}");
    }
}

impl Endpoint {
    pub fn new(address: String) -> Self {
        Self {
            address,
            authorization: None,
            client: reqwest::Client::builder().no_proxy().timeout(2 * TIMEOUT).build().unwrap(),
        }
    }

    /// The same server, to a caller that has this token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { authorization: Some(format!("Bearer {token}")), ..self.clone() }
    }

    pub fn url(&self, route: &str) -> String {
        format!("http://{}{route}", self.address)
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let request = self.client.request(method, self.url(route));
        self.authorization.iter().fold(request, |request, value| request.header("authorization", value))
    }

    pub async fn get(&self, route: &str) -> Answer {
        Answer::to(self.request(Method::GET, route)).await
    }

    pub async fn put(&self, name: &str, body: impl Into<reqwest::Body>) -> Answer {
        Answer::to(self.request(Method::PUT, &format!("/resources/{name}")).body(body)).await
    }

    pub async fn post(&self, name: &str, body: impl Into<reqwest::Body>) -> Answer {
        Answer::to(self.request(Method::POST, &format!("/resources/{name}")).body(body)).await
    }

    pub async fn delete(&self, name: &str) -> Answer {
        Answer::to(self.request(Method::DELETE, &format!("/resources/{name}"))).await
    }

    pub async fn revision(&self, name: &str) -> u64 {
        let response = self.request(Method::GET, &format!("/resources/{name}")).send().await.unwrap();
        assert_eq!(response.status(), 200);
        response.headers()["tidings-revision"].to_str().unwrap().parse().unwrap()
    }

    pub async fn cursor(&self) -> String {
        self.get("/changes").await.json()["cursor"].as_str().unwrap().into()
    }

    pub async fn page_since(&self, cursor: &str) -> Value {
        self.get(&format!("/changes?since={cursor}")).await.json()
    }

    pub async fn names(&self) -> Vec<String> {
        let list = self.get("/resources").await.json();
        list["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|resource| resource["name"].as_str().unwrap().into())
            .collect()
    }

    /// Calls one of the routes of the feature `fault-injection`.
    #[cfg(debug_assertions)]
    pub async fn cause(&self, fault: &str) {
        assert_eq!(Answer::to(self.request(Method::POST, &format!("/debug/{fault}"))).await.status, 204);
    }

    pub async fn metric(&self, name: &str) -> i64 {
        let (text, start) = (self.get("/metrics").await.text, format!("tidings_{name} "));
        text.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
            .unwrap_or_else(|| panic!("no {name} in {text}"))
    }

    pub async fn metric_reaches(&self, name: &str, value: i64) {
        until(&format!("{name} to be {value}"), async || self.metric(name).await == value).await;
    }
}
