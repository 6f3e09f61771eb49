//! The client's HTTP/2 connection to a real server.

use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http::Method;
use serde_json::json;
use tokio::time::Instant;

use crate::api::client::{Api, Call};
use crate::api::error::ApiError;
use crate::api::kubeconfig::Target;

use super::support::control_plane::ControlPlane;
use super::support::process::Signal;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// On one thread, as in the product, so that nothing moves while the test sleeps.
fn with_api(plane: &ControlPlane, test: impl AsyncFnOnce(Api)) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        test(Api::connect(&Target { kubeconfig: Some(plane.kubeconfig()), context: None }).await.unwrap()).await;
    });
}

#[test]
fn a_server_that_sheds_connections_fails_no_request_and_gets_none_twice() {
    with_api(&ControlPlane::start(&["--goaway-chance=0.02"]), async |api| {
        let creations = futures::stream::iter(0..500).map(|number| {
            api.call(Call::write(Method::POST, MAPS, &json!({"metadata": {"name": format!("map-{number}")}})))
        });
        creations.buffer_unordered(32).try_collect::<()>().await.unwrap();
    });
}

#[test]
fn a_delete_that_is_held_up_past_its_time_does_nothing_and_is_not_blamed_on_the_server() {
    let (plane, path) = (ControlPlane::start(&[]), format!("{MAPS}/kept"));
    plane.create(MAPS, json!({"metadata": {"name": "kept"}}));
    with_api(&plane, async |api| {
        let allowed = Duration::from_millis(500);
        let call = Call::write(Method::DELETE, &path, &json!({})).send_by(Instant::now() + allowed);
        let mut delete = pin!(api.call(call));
        assert!(futures::poll!(&mut delete).is_pending());
        std::thread::sleep(allowed);
        let result = delete.await;
        assert!(matches!(result, Err(ApiError::Unsent)), "{result:?}");
        tokio::time::sleep(allowed).await;
        api.json(Call::get(&path)).await.unwrap();
    });
}

#[test]
fn a_server_that_dies_is_said_to_have_closed_the_connection() {
    let plane = ControlPlane::start(&[]);
    with_api(&plane, async |api| {
        let mut watch = api.stream(Call::get(format!("{MAPS}?watch=true&resourceVersion=0"))).await.unwrap();
        tokio::time::sleep(Duration::from_millis(500)).await;
        plane.api_server.signal(Signal::KILL);
        assert_eq!(watch.watch_frame().await.unwrap_err().to_string(), "the server closed the connection");
    });
}
