//! Which certificates of a BMC are trusted: the same as for `fence_redfish`, which switches it.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

#[expect(deprecated, reason = "ring is the provider that the rest of the program is built with")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Each is made when it is first needed.
#[derive(Default)]
pub struct Configs {
    verifying: Mutex<Arc<OnceCell<ClientConfig>>>,
    insecure: OnceCell<ClientConfig>,
}

impl Configs {
    /// The bundle may have changed.
    pub fn forget_certificates(&self) {
        *self.verifying.lock() = Arc::default();
    }

    pub async fn get(&self, insecure: bool) -> Result<ClientConfig, Error> {
        let make = async || {
            let trusted = if insecure { None } else { Some(spawn_blocking(Trusted::load).await.unwrap_or_default()) };
            let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let verifier = Arc::new(Verifier { trusted, provider: provider() });
            Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
        };
        let verifying = self.verifying.lock().clone();
        if insecure { &self.insecure } else { &verifying }.get_or_try_init(make).await.cloned()
    }
}

#[derive(Debug, Default)]
struct Trusted {
    /// A BMC's certificate mostly signs itself, and is then trusted by being in the bundle.
    certificates: Vec<CertificateDer<'static>>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
}

impl Trusted {
    fn load() -> Self {
        let certificates = match std::env::var_os("REQUESTS_CA_BUNDLE").map(PathBuf::from) {
            Some(bundle) => rustls_native_certs::load_certs_from_paths(Some(&bundle), None).certs,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        Self { certificates, authorities: authorities.build().ok() }
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` for `ssl_insecure`.
    trusted: Option<Trusted>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        if trusted.certificates.contains(own) {
            // The agent checks the name, and a device that we can read and it cannot switch would fail at 3 a.m.
            return rustls::client::verify_server_name(&own.try_into()?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        trusted
            .authorities
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?
            .verify_server_cert(own, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => verify_tls12_signature(
                message,
                certificate,
                signature,
                &self.provider.signature_verification_algorithms,
            ),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => verify_tls13_signature(
                message,
                certificate,
                signature,
                &self.provider.signature_verification_algorithms,
            ),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
