//! Reads a machine's power and its UUID from one Redfish reply, with the options of `fence_redfish`.

mod tls;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;

use crate::api::proxy;
use crate::base::text::causes;
use crate::model::MachineId;
use crate::nodes::engine::{DeviceError, Power, PowerState};

use super::AgentError;
use super::options::Options;

use self::tls::Configs;

const LARGEST_REPLY: usize = 256 << 10;
/// Some BMCs send each path to the same with a slash at its end.
const MOST_REDIRECTS: usize = 2;

#[derive(Default)]
pub struct Redfish {
    pub tls: Configs,
}

#[derive(Deserialize)]
struct System {
    #[serde(rename = "PowerState")]
    power_state: Option<String>,
    #[serde(rename = "UUID")]
    uuid: Option<String>,
}

fn failed(class: DeviceError) -> impl Fn(&(dyn std::error::Error + 'static)) -> AgentError {
    move |error| AgentError::new(class, causes(error))
}

impl Redfish {
    pub async fn read(&self, options: &Options) -> Result<PowerState, AgentError> {
        let reply = self.get_system(options).await?;
        match reply.status() {
            StatusCode::OK => {}
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                return Err(AgentError::new(DeviceError::Login, status));
            }
            status @ StatusCode::NOT_FOUND => return Err(AgentError::new(DeviceError::NoSuchMachine, status)),
            status => return Err(AgentError::new(DeviceError::Other, status)),
        }
        let body = Limited::new(reply.into_body(), LARGEST_REPLY).collect().await;
        let body = body.map_err(|error| failed(DeviceError::Other)(&*error))?.to_bytes();
        let system: System = serde_json::from_slice(&body).map_err(|error| failed(DeviceError::Other)(&error))?;
        let power = match system.power_state.as_deref().map(str::trim) {
            Some("Off") => Power::Off,
            Some("On" | "PoweringOn" | "PoweringOff" | "Paused") => Power::On,
            _ => return Err(AgentError::new(DeviceError::NoSuchMachine, "the reply has no PowerState that we know")),
        };
        Ok(PowerState { power, machine: system.uuid.as_deref().and_then(MachineId::parse) })
    }

    async fn get_system(&self, options: &Options) -> Result<Response<Incoming>, AgentError> {
        let other = failed(DeviceError::Other);
        let origin = format!("https://{}", authority(options));
        let mut path = options.get("systems_uri").unwrap_or_default().to_owned();
        let server: Uri = origin.parse().map_err(|error| other(&error))?;
        let tls = self.tls.get(options.is_on("ssl_insecure") == Some(true)).await.map_err(|error| other(&error))?;
        let connector = proxy::https_by_environment(&server, tls).map_err(|error| other(&*error))?;
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        let login = [options.get("username"), options.get("password")].map(Option::unwrap_or_default).join(":");
        for _ in 0..=MOST_REDIRECTS {
            let request = Request::get(format!("{origin}/{}", path.trim_start_matches('/')))
                .header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(&login)))
                .header(header::ACCEPT, "application/json")
                .header("OData-Version", "4.0")
                .body(Empty::<Bytes>::new());
            let reply = client.request(request.map_err(|error| other(&error))?).await;
            let reply = reply.map_err(|error| AgentError::of_text(causes(&error)))?;
            // Only the path is followed, so that the password goes to no other host.
            let location = reply.headers().get(header::LOCATION).and_then(|it| it.to_str().ok()?.parse::<Uri>().ok());
            match location.filter(|_| reply.status().is_redirection()) {
                Some(location) => location.path().clone_into(&mut path),
                None => return Ok(reply),
            }
        }
        Err(AgentError::new(DeviceError::Other, "too many redirects"))
    }
}

/// The address may have its port in it.
fn authority(options: &Options) -> String {
    let (host, port) = (options.address(), options.get("ipport").unwrap_or("443"));
    match host.matches(':').count() {
        1 => host.to_owned(),
        0 => format!("{host}:{port}"),
        _ => format!("[{}]:{port}", host.trim_matches(['[', ']'])),
    }
}
