//! Reads a connection's first bytes, to drop a PROXY header and to tell TLS from plain text.

use std::io::{self, Cursor};

use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

const SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];
const TLS_HANDSHAKE: u8 = 0x16;
const HEADER_LIMIT: usize = 4096;

/// The stream from the end of any PROXY header, and whether TLS follows. The header's
/// address is whatever its sender likes, so it is never used.
pub async fn sniff(
    stream: TcpStream,
) -> io::Result<(impl AsyncRead + AsyncWrite + Unpin + Send, bool)> {
    let (mut reader, writer) = stream.into_split();
    let mut seen = Vec::with_capacity(256);
    let start = loop {
        if reader.read_buf(&mut seen).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(start) = payload(&seen)? {
            break start;
        }
    };
    seen.drain(..start);
    let is_tls = seen.first() == Some(&TLS_HANDSHAKE);
    Ok((
        tokio::io::join(Cursor::new(seen).chain(reader), writer),
        is_tls,
    ))
}

/// Where the first byte after any header is, once it has been seen.
fn payload(seen: &[u8]) -> io::Result<Option<usize>> {
    if SIGNATURES.iter().any(|start| start.starts_with(seen)) {
        return Ok(None);
    }
    if !SIGNATURES.iter().any(|start| seen.starts_with(start)) {
        return Ok(Some(0));
    }
    match ProxyHeader::parse(seen, ParseConfig::default()) {
        Ok((_, length)) if length < seen.len() => Ok(Some(length)),
        Ok(_) | Err(proxy_header::Error::BufferTooShort) if seen.len() <= HEADER_LIMIT => Ok(None),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Headers of both versions that are right for some way, since random bytes never are.
    fn openings() -> impl Strategy<Value = Vec<u8>> {
        let text = "PROXY (TCP4 |TCP6 |UNKNOWN)?((192.0.2.1|::1|1|65536|é| ) ?){0,5}\r?\n?.{0,3}";
        let binary = (
            0x20..0x23_u8,
            0..0x34_u8,
            0..240_u8,
            vec(any::<u8>(), 0..260),
        );
        prop_oneof![
            vec(any::<u8>(), 1..40),
            text.prop_map(String::into_bytes),
            binary.prop_map(|(command, family, length, rest)| {
                [SIGNATURES[1], &[command, family, 0, length], &rest].concat()
            }),
        ]
    }

    proptest! {
        #[test]
        fn the_payload_starts_at_one_place_however_the_bytes_arrive(bytes in openings()) {
            let mut answers = (1..=bytes.len()).map(|end| payload(&bytes[..end]).map_err(drop));
            if let Some(Ok(Some(start))) = answers.find(|answer| *answer != Ok(None)) {
                prop_assert!(start < bytes.len());
                prop_assert!(answers.all(|later| later == Ok(Some(start))));
            }
        }
    }

    #[test]
    fn a_header_is_refused_at_its_limit() {
        let mut seen = [SIGNATURES[1], &[0x20, 0, 0xff, 0xff]].concat();
        seen.resize(HEADER_LIMIT, 0);
        assert!(matches!(payload(&seen), Ok(None)));
        seen.push(0);
        assert!(payload(&seen).is_err());
    }
}
