//! A fault proxy: plain HTTP in, the real API server out, and a rule for what goes wrong in between.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::json;

use crate::cluster::Cluster;

#[derive(Clone, Debug)]
pub struct Seen {
    pub at: DateTime<Utc>,
    pub method: String,
    pub path: String,
    pub authorization: String,
    pub body: String,
}

impl Seen {
    pub fn is(&self, method: &str, part_of_path: &str) -> bool {
        self.method == method && self.path.contains(part_of_path)
    }

    pub fn watches(&self, resource: &str) -> bool {
        self.is("GET", &format!("/{resource}?")) && self.path.contains("watch=true")
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn is_verdict(&self) -> bool {
        self.is("PATCH", "/nodes/") && self.path.ends_with("/status")
    }

    pub fn is_mark(&self) -> bool {
        self.is("PATCH", "/pods/") && self.body.contains("\"Ready\"")
    }
}

#[derive(Clone, Copy)]
pub enum Act {
    /// Answers with a JSON `Status`, and `Retry-After: 1` on a 429.
    Refuse(u16),
    /// Answers with an HTML page.
    Page(u16),
    /// Keeps the request from the server for as long as the rule says so.
    Delay,
    /// Keeps back the reply's body for as long as the rule says so.
    Stall,
    /// Carries out the request and answers 504.
    LoseReply,
    /// Sends this body in place of the request's, as a mutating webhook would have it.
    Replace(&'static str),
    /// Changes each piece of the reply's body.
    Rewrite(fn(&mut [u8])),
}

type Rule = Box<dyn Fn(&Seen) -> Option<Act> + Send>;
type Reply = Response<UnsyncBoxBody<Bytes, kube::Error>>;

pub struct Proxy {
    pub port: u16,
    pub kubeconfig: PathBuf,
    state: Arc<State>,
}

struct State {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    log: Mutex<Vec<Seen>>,
}

impl Proxy {
    pub fn start(cluster: &Cluster) -> Self {
        let state = Arc::new(State {
            upstream: cluster.client.clone(),
            rule: Mutex::new(Box::new(|_| None)),
            log: Mutex::default(),
        });
        let listener = cluster.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, shared) = (listener.local_addr().unwrap().port(), state.clone());
        cluster.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let state = shared.clone();
                // A task of its own, so that a delayed request still lands after its sender has given up.
                let service = hyper::service::service_fn(move |request| tokio::spawn(state.clone().serve(request)));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self {
            port,
            kubeconfig: cluster.write_kubeconfig(json!({"server": format!("http://127.0.0.1:{port}")}), json!({})),
            state,
        }
    }

    pub fn rule(&self, rule: impl Fn(&Seen) -> Option<Act> + Send + 'static) {
        *self.state.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn heal(&self) {
        self.rule(|_| None);
    }

    pub fn seen(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.state.log.lock().unwrap().iter().filter(|seen| wanted(seen)).cloned().collect()
    }

    pub fn count(&self, wanted: impl Fn(&Seen) -> bool) -> usize {
        self.seen(wanted).len()
    }
}

fn answer(code: u16, body: String) -> Reply {
    let mut reply = Response::builder().status(code);
    if code == 429 {
        reply = reply.header("retry-after", "1");
    }
    reply.body(Full::from(body).map_err(|never: Infallible| match never {}).boxed_unsync()).unwrap()
}

fn refusal(code: u16) -> Reply {
    answer(
        code,
        json!({"kind": "Status", "code": code, "reason": "Injected", "message": "refused by the test"}).to_string(),
    )
}

impl State {
    fn act(&self, seen: &Seen) -> Option<Act> {
        self.rule.lock().unwrap()(seen)
    }

    async fn wait_while(&self, seen: &Seen, holds: fn(Option<Act>) -> bool) {
        while holds(self.act(seen)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let Ok(body) = body.collect().await.map(|body| body.to_bytes()) else { return refusal(400) };
        let header = |name: &str| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let (method, path, authorization) =
            (head.method.to_string(), head.uri.to_string(), header("authorization").to_owned());
        let seen = Seen { at: Utc::now(), method, path, authorization, body: String::from_utf8_lossy(&body).into() };
        self.log.lock().unwrap().push(seen.clone());
        self.wait_while(&seen, |act| matches!(act, Some(Act::Delay))).await;
        let act = self.act(&seen);
        match act {
            Some(Act::Refuse(code)) => return refusal(code),
            Some(Act::Page(code)) => {
                return answer(code, "<html><body><h1>The gateway is tired</h1></body></html>".into());
            }
            _ => {}
        }
        let body = if let Some(Act::Replace(other)) = act { Bytes::from(other) } else { body };
        let mut upstream = Request::builder().method(&head.method).uri(&seen.path);
        for name in ["accept", "content-type", "user-agent"] {
            upstream = upstream.header(name, header(name));
        }
        let Ok(reply) = self.upstream.send(upstream.body(body.into()).unwrap()).await else { return refusal(502) };
        if matches!(act, Some(Act::LoseReply)) {
            return refusal(504);
        }
        let (status, pieces) = (reply.status(), reply.into_body().into_data_stream());
        let pieces = pieces.then(move |piece| {
            let (state, seen) = (self.clone(), seen.clone());
            async move {
                state.wait_while(&seen, |act| matches!(act, Some(Act::Stall))).await;
                let mut piece = piece?.to_vec();
                if let Some(Act::Rewrite(rewrite)) = state.act(&seen) {
                    rewrite(&mut piece);
                }
                Ok(Frame::data(piece.into()))
            }
        });
        Response::builder().status(status).body(StreamBody::new(pieces).boxed_unsync()).unwrap()
    }
}
