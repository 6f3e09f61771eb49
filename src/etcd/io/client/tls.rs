//! The certificate files, read afresh so that a renewal needs no restart.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::base::text::causes;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub authority: Option<PathBuf>,
    pub identity: Option<KeyPair<PathBuf>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPair<T> {
    pub cert: T,
    pub key: T,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    authority: Option<String>,
    identity: Option<KeyPair<String>>,
}

impl TlsFiles {
    pub fn read(&self) -> Result<Credentials> {
        let authority = self.authority.as_ref().map(|file| pem("--cacert", file, "CERTIFICATE")).transpose()?;
        let identity = match &self.identity {
            Some(KeyPair { cert, key }) => {
                Some(KeyPair { cert: pem("--cert", cert, "CERTIFICATE")?, key: pem("--key", key, "PRIVATE KEY")? })
            }
            None => None,
        };
        let credentials = Credentials { authority, identity };
        if credentials.authority.is_some() {
            // This connects to nothing. It finds a damaged file, or a key of another certificate.
            credentials.secure(Endpoint::from_static("https://localhost"))?;
        }
        Ok(credentials)
    }
}

impl Credentials {
    pub fn for_http(&self) -> Result<ClientConfig> {
        let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(self.authority.as_deref().unwrap_or_default())?);
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but tonic and kube use it here too")]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(match &self.identity {
            Some(KeyPair { cert, key }) => {
                config.with_client_auth_cert(certificates(cert)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?
            }
            None => config.with_no_client_auth(),
        })
    }

    pub fn secure(&self, endpoint: Endpoint) -> Result<Endpoint> {
        let authority = self.authority.as_ref().context("it speaks TLS, so --cacert is needed")?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)).domain_name(host);
        if let Some(KeyPair { cert, key }) = &self.identity {
            config = config.identity(Identity::from_pem(cert, key));
        }
        endpoint.tls_config(config).map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), causes);
            anyhow!("--cacert, --cert and --key cannot be used: {cause}")
        })
    }
}

fn pem(flag: &str, file: &Path, label: &str) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(file)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is over {} MiB", LARGEST_FILE >> 20);
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).collect();
        let begins = |line: &&str| line.starts_with("-----BEGIN ") && line.ends_with(&format!("{label}-----"));
        ensure!(lines.iter().any(begins), "it holds no {} in PEM form", label.to_lowercase());
        Ok(lines.join("\n") + "\n")
    };
    read().with_context(|| format!("{flag} {}", file.display()))
}
