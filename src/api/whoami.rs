//! Who the API server takes the caller for.

use http::Method;
use serde_json::json;

use super::client::{Api, Call};

/// The name is only a note for other people, so a server that does not tell stops nothing.
pub async fn user_name(api: &Api) -> String {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let call = Call::write(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review);
    let reply = api.json(call).await.unwrap_or_default();
    reply["status"]["userInfo"]["username"].as_str().unwrap_or("an unknown user").to_owned()
}
