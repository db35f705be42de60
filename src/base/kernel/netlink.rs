//! Requests to the kernel over netlink. The numbers are those of `linux/netlink.h`.

use std::io::{self, ErrorKind, Read};

use socket2::{Socket, Type};

const AF_NETLINK: i32 = 16;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const REQUEST: u16 = 0x1;
pub const HEADER: usize = 16;
pub const DUMP: u16 = 0x300;
pub const NESTED: u16 = 0x8000;

pub fn frame(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(HEADER + body.len()).unwrap_or(0);
    let (kind, flags) = (kind.to_ne_bytes(), (flags | REQUEST).to_ne_bytes());
    [&length.to_ne_bytes()[..], &kind, &flags, &[0; 8], body].concat()
}

/// The values of the attributes of one kind.
pub fn values(mut bytes: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let [a, b, c, d] = *bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & !NESTED, value))
    });
    all.filter_map(move |(kind, value)| (kind == wanted).then_some(value))
}

pub struct Netlink {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Netlink {
    pub fn open(protocol: i32) -> io::Result<Self> {
        let socket = Socket::new(AF_NETLINK.into(), Type::RAW, Some(protocol.into()))?;
        // The kernel has answered by the time a send returns, so a read never needs to block.
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            buffer: vec![0; 16 << 10],
        })
    }

    /// Sends a request, and returns the body of each reply.
    pub fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut bodies = Vec::new();
        self.for_each_reply(request, |body| bodies.push(body.to_vec()))?;
        Ok(bodies)
    }

    /// Sends a request, and passes each reply's body to `take`. It reads on after an error, so
    /// that the next request does not get this one's replies.
    pub fn for_each_reply(
        &mut self,
        request: &[u8],
        mut take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.socket.send(request)?;
        let mut error = None;
        // The bound is far above any dump of ours; it only keeps a broken socket from spinning.
        for _ in 0..1 << 16 {
            let mut rest = match self.socket.read(&mut self.buffer) {
                Ok(length) => &self.buffer[..length],
                Err(other) if other.kind() == ErrorKind::WouldBlock => break,
                Err(other) => {
                    error.get_or_insert(other);
                    continue;
                }
            };
            while let Some((kind, body)) = next_frame(&mut rest) {
                let code = body.first_chunk().copied().map_or(0, i32::from_ne_bytes);
                match (kind, code) {
                    (ERROR | DONE, 0..) => {}
                    (ERROR | DONE, code) => {
                        error.get_or_insert(io::Error::from_raw_os_error(code.saturating_neg()));
                    }
                    _ => take(body),
                }
            }
        }
        error.map_or(Ok(()), Err)
    }
}

fn next_frame<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let (length, after) = rest.split_first_chunk()?;
    let length = usize::try_from(u32::from_ne_bytes(*length)).ok()?;
    let kind = u16::from_ne_bytes(*after.first_chunk()?);
    let body = rest.get(HEADER..length)?;
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, body))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn frames_read_back_as_they_were_made(kind: u16, words: Vec<[u8; 4]>) {
            let body = words.as_flattened();
            let both = frame(kind, 0, body).repeat(2);
            let mut rest = &both[..];
            let frames: Vec<_> = std::iter::from_fn(|| next_frame(&mut rest)).collect();
            prop_assert_eq!(frames, [(kind, body); 2]);
        }

        #[test]
        fn each_frame_and_value_uses_up_its_header_whatever_its_length_says(
            frames in test_inputs::bytes(&[frame(1, 0, &[]).repeat(3), vec![0; 48]]),
            attributes in test_inputs::bytes(&[[6_u16, 0, 9, 0, 4, 0, 0, 0].map(u16::to_ne_bytes).concat()]),
        ) {
            let mut rest = &frames[..];
            let read = std::iter::from_fn(|| next_frame(&mut rest)).take(1000);
            prop_assert!(read.map(|(_, body)| HEADER + body.len()).sum::<usize>() <= frames.len());
            let read = values(&attributes, 0).take(1000);
            prop_assert!(read.map(|value| 4 + value.len()).sum::<usize>() <= attributes.len());
        }
    }
}
