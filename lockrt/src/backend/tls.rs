//! TLS through rustls. It uses the process's default crypto provider if one is installed, and
//! otherwise ring, without installing it.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::dial::TlsFiles;

pub(super) struct Tls(TlsConnector);

impl Tls {
    pub(super) fn new(files: &TlsFiles) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        match &files.ca {
            Some(pem) => roots.add_parsable_certificates(certificates(pem, "tls_ca")?),
            None => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        };
        if roots.is_empty() {
            return Err("found no usable root certificate; give one as tls_ca".into());
        }
        let provider = CryptoProvider::get_default().cloned();
        #[allow(
            deprecated,
            reason = "ring builds everywhere; an application can install another"
        )]
        let provider = provider.unwrap_or_else(|| Arc::new(ring::default_provider()));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| format!("cannot set up TLS: {error}"))?
            .with_root_certificates(roots);
        let config = match (&files.cert, &files.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| "tls_key is no PEM private key")?;
                let config = builder.with_client_auth_cert(certificates(cert, "tls_cert")?, key);
                config.map_err(|error| format!("tls_cert and tls_key cannot be used: {error}"))?
            }
            _ => return Err("tls_cert and tls_key must be given together".into()),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let handshake = async {
            let mut stream = self.0.connect(name, stream).await?;
            await_acceptance(&mut stream).await?;
            Ok(stream)
        };
        handshake.await.map_err(|error: io::Error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            if !matches!(cause, Some(rustls::Error::AlertReceived(_))) {
                return error;
            }
            let hint = "the server may want a client certificate, or a different one";
            io::Error::new(error.kind(), format!("{error}; {hint}"))
        })
    }
}

/// In TLS 1.3 the verdict on a client certificate comes after the handshake, where redis-rs would
/// report it as a broken pipe. Any answer, even an error, shows that the connection was accepted.
async fn await_acceptance(stream: &mut TlsStream<TcpStream>) -> io::Result<()> {
    const MAX_ANSWER: u64 = 4096;
    // If the server has hung up, its reason is still there to be read.
    let _ = stream.write_all(b"*1\r\n$4\r\nPING\r\n").await;
    let _ = stream.flush().await;
    let mut answer = BufReader::new(stream.take(MAX_ANSWER));
    answer.read_until(b'\n', &mut Vec::new()).await.map(drop)
}

fn certificates(pem: &[u8], name: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok();
    certificates
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{name} is no PEM certificate"))
}
