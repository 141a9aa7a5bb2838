//! The job's CA, whose key exists only in this process's memory, and the check of real servers.

use std::error::Error;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Denial, Stream};
use crate::policy::network::Host;
use crate::sandbox::stream::Trust;

const HTTP_1_1: &[u8] = b"http/1.1";

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub struct Tls {
    pub trust: Trust,
    issuer: Issuer<'static, KeyPair>,
    site_key: KeyPair,
    provider: Arc<CryptoProvider>,
    connector: TlsConnector,
}

impl Tls {
    /// `roots` are what real servers are checked against.
    pub fn new(roots: Vec<CertificateDer<'static>>) -> Result<Self, String> {
        if roots.is_empty() {
            return Err("this machine has no CA certificates to check servers with; install them, or name a file of them in SSL_CERT_FILE".into());
        }
        Self::make(roots).map_err(|error| format!("cannot make the job's CA: {error}"))
    }

    fn make(roots: Vec<CertificateDer<'static>>) -> Fallible<Self> {
        let provider = crate::tls::provider();
        let public_roots = String::from_iter(roots.iter().map(pem)).into();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        client.alpn_protocols = vec![HTTP_1_1.into()];

        // The default dates span all time, so a task that fakes its clock still works.
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
        (params.distinguished_name).push(DnType::CommonName, "bench CA for one job");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            trust: Trust {
                authority: pem(params.self_signed(&key)?.der()),
                public_roots,
            },
            issuer: Issuer::new(params, key),
            site_key: KeyPair::generate()?,
            provider,
            connector: Arc::new(client).into(),
        })
    }

    /// Answers a client's handshake in the name of `host`.
    pub async fn accept(&self, host: &Host, client: Stream) -> Result<Stream, Denial> {
        let config = self.site(host);
        let config =
            config.map_err(|error| Denial::failed("cannot make a certificate", &*error))?;
        match TlsAcceptor::from(Arc::new(config)).accept(client).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if is_distrust(&error) => Err(Denial::Distrusted),
            Err(error) => Err(Denial::failed("no TLS with the client", error)),
        }
    }

    fn site(&self, host: &Host) -> Fallible<ServerConfig> {
        let mut params = CertificateParams::new([host.bare()])?;
        (params.distinguished_name).push(DnType::CommonName, "intercepted by bench");
        params.serial_number = Some(SerialNumber::from(fastrand::u64(1..)));
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&self.site_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.site_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        config.alpn_protocols = vec![HTTP_1_1.into(), b"http/1.0".into()];
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// Starts TLS with a server that has to prove that it is `host`.
    pub async fn connect(&self, host: &Host, server: Stream) -> Result<Stream, Denial> {
        let what = format!("no TLS with {host}");
        let name = ServerName::try_from(host.bare()).map_err(|e| Denial::failed(&what, e))?;
        match self.connector.connect(name, server).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(Denial::failed(&what, error)),
        }
    }
}

fn is_distrust(error: &std::io::Error) -> bool {
    use rustls::AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA};
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            BadCertificate | CertificateUnknown | UnknownCA
        ))
    )
}

fn pem(certificate: &CertificateDer) -> String {
    const BYTES_PER_LINE: usize = 48;
    let lines = certificate.chunks(BYTES_PER_LINE);
    let body: String = lines
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n")
}
