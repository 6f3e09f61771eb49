//! Turns a kubeconfig's user into a header and a client certificate, in client-go's order.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::Utc;
use http::HeaderValue;
use kube::config::{AuthInfo, AuthProviderConfig};
use rustls::InconsistentKeys;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

use crate::base::time::Wall;

use super::plugin;

pub const OIDC_ADVICE: &str = "nodepulse does not refresh the id-token of an oidc auth-provider: \
                               run any kubectl command first, or use an exec plugin such as kubelogin";

#[derive(Default)]
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
    /// Only a plugin states this.
    expires: Option<Wall>,
}

impl Credential {
    /// Runs the user's plugin, unless the user has other credentials too.
    pub async fn of(user: &AuthInfo) -> Result<Self> {
        let authorization = stated_authorization(user).await?;
        let certificate = stated_certificate(user).await?;
        match &user.exec {
            Some(exec) if authorization.is_none() && certificate.is_none() => {
                Self::from_plugin(plugin::run(exec).await?).context("its credential plugin's answer")
            }
            _ => Ok(Self { authorization, certificate, expires: None }),
        }
    }

    fn from_plugin(status: plugin::Status) -> Result<Self> {
        let given = |field: Option<String>| field.filter(|text| !text.is_empty());
        let authorization = given(status.token).map(|token| bearer(&token)).transpose()?;
        let certificate = match (given(status.client_certificate_data), given(status.client_key_data)) {
            (Some(chain), Some(key)) => Some(certified_key(chain.as_bytes(), key.as_bytes())?),
            (None, None) if authorization.is_some() => None,
            _ => bail!("it needs a token, or both a certificate and its key"),
        };
        // Go writes an unset time as the year 1.
        let expires = status.expiration_timestamp.filter(|time| time.timestamp() > 0);
        Ok(Self { authorization, certificate, expires })
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| Utc::now() > expires)
    }

    pub fn chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.certificate.as_ref().map(|certificate| certificate.cert.as_slice())
    }
}

async fn stated_authorization(user: &AuthInfo) -> Result<Option<HeaderValue>> {
    if let Some(file) = &user.token_file {
        match token_in(file).await {
            Ok(token) => return Ok(Some(token)),
            Err(error) if user.token.is_none() => return Err(error.context(format!("token file {file}"))),
            Err(_) => {}
        }
    }
    match (&user.token, &user.username, &user.auth_provider) {
        (Some(token), ..) => bearer(token.expose_secret()).map(Some),
        (_, Some(name), _) => {
            let password = user.password.as_ref().map_or("", ExposeSecret::expose_secret);
            header("Basic", &BASE64_STANDARD.encode(format!("{name}:{password}"))).map(Some)
        }
        (.., Some(provider)) => provided_token(provider).map(Some),
        _ => Ok(None),
    }
}

async fn token_in(file: &str) -> Result<HeaderValue> {
    bearer(tokio::fs::read_to_string(file).await?.trim_start_matches('\u{feff}'))
}

fn provided_token(provider: &AuthProviderConfig) -> Result<HeaderValue> {
    let instead = match provider.name.as_str() {
        "oidc" => return bearer(provider.config.get("id-token").context(OIDC_ADVICE)?),
        "gcp" => "the exec plugin gke-gcloud-auth-plugin",
        "azure" => "the exec plugin kubelogin",
        _ => "an exec plugin",
    };
    bail!("the auth-provider {:?} is not supported: use {instead}", provider.name)
}

fn bearer(token: &str) -> Result<HeaderValue> {
    ensure!(!token.trim().is_empty(), "the token is empty");
    header("Bearer", token.trim())
}

fn header(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let value = HeaderValue::try_from(format!("{scheme} {secret}"));
    let mut value = value.map_err(|_| anyhow!("the token has a line break or a control character in it"))?;
    value.set_sensitive(true);
    Ok(value)
}

async fn stated_certificate(user: &AuthInfo) -> Result<Option<Arc<CertifiedKey>>> {
    let chain = data_or_file("client-certificate", user.client_certificate_data.as_deref(), &user.client_certificate);
    let Some(chain) = chain.await? else { return Ok(None) };
    let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let key = data_or_file("client-key", key_data, &user.client_key).await?;
    certified_key(&chain, &key.context("a client certificate needs client-key or client-key-data")?).map(Some)
}

/// The content of a field that comes as `FIELD-data` in base64, or as a file's name.
pub async fn data_or_file(field: &str, data: Option<&str>, file: &Option<String>) -> Result<Option<Vec<u8>>> {
    match (data, file) {
        (Some(data), _) => BASE64_STANDARD.decode(data).map(Some).map_err(|_| anyhow!("{field}-data is not base64")),
        (None, Some(file)) => tokio::fs::read(file).await.map(Some).with_context(|| format!("{field} {file}")),
        (None, None) => Ok(None),
    }
}

pub fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty())
}

fn certified_key(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(chain).context("the client certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("the client key is not PEM, or is encrypted"))?;
    let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
        anyhow!("the client key is not supported: use RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
    })?;
    let certified = CertifiedKey::new(chain, key);
    // rustls cannot parse an X.509 v1 certificate to compare the keys. Whether it is valid is for the server to say.
    let differ = certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into());
    ensure!(!differ, "the client key does not belong to the client certificate");
    Ok(Arc::new(certified))
}
