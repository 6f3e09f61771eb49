//! Cuts objects out of protobuf watch streams and list bodies as the bytes arrive.
//! Only one object is ever held, and its length is checked before anything is allocated for it.

use bytes::{Buf, Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::BoxStream;

use super::error::ApiError;
use super::wire::MAGIC;

/// The API server accepts 3 MiB in a request, and etcd stores 1.5 MiB by default.
pub const LARGEST_OBJECT: usize = 16 << 20;

/// Enough of a body that is not protobuf to say what it is.
const SAMPLE: usize = 4096;

const LENGTH_DELIMITED: u64 = 2;

pub struct Reader {
    chunks: BoxStream<'static, Result<Bytes, ApiError>>,
    current: Bytes,
    consumed: u64,
}

fn unreadable<T>(why: impl Into<String>) -> Result<T, ApiError> {
    Err(ApiError::Unreadable(why.into()))
}

fn checked_length(length: u64) -> Result<usize, ApiError> {
    match usize::try_from(length) {
        Ok(length) if length <= LARGEST_OBJECT => Ok(length),
        _ => unreadable(format!("an object of {length} bytes is over the limit of {} MiB", LARGEST_OBJECT >> 20)),
    }
}

impl Reader {
    pub fn new(chunks: BoxStream<'static, Result<Bytes, ApiError>>) -> Self {
        Self { chunks: chunks.fuse().boxed(), current: Bytes::new(), consumed: 0 }
    }

    /// The next frame of a watch, or `None` at a clean end.
    pub async fn watch_frame(&mut self) -> Result<Option<Bytes>, ApiError> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let head = self.take(4).await?;
        if head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
            return Err(self.foreign_body(head).await);
        }
        let length = checked_length(head.clone().get_u32().into())?;
        self.take(length).await.map(Some)
    }

    /// Steps into a list's envelope.
    pub async fn list(mut self) -> Result<ListReader, ApiError> {
        let head = self.take(MAGIC.len()).await?;
        if head != MAGIC {
            return Err(self.foreign_body(head).await);
        }
        loop {
            match self.field_head().await? {
                FieldHead { field: 2, length } => {
                    return Ok(ListReader { end: self.consumed.saturating_add(length), reader: self });
                }
                FieldHead { field: _, length } => drop(self.take(checked_length(length)?).await?),
            }
        }
    }

    pub async fn rest(&mut self, limit: usize) -> Result<Bytes, ApiError> {
        let mut body = BytesMut::new();
        while self.has_more().await? {
            if body.len() + self.current.len() > limit {
                return unreadable(format!("the reply is over the limit of {} MiB", limit >> 20));
            }
            body.extend_from_slice(&std::mem::take(&mut self.current));
        }
        Ok(body.freeze())
    }

    /// As much as can be had, for an error message.
    pub async fn up_to(&mut self, limit: usize) -> Bytes {
        let mut body = BytesMut::new();
        while body.len() < limit && matches!(self.has_more().await, Ok(true)) {
            body.extend_from_slice(&self.current.split_to(self.current.len().min(limit - body.len())));
        }
        body.freeze()
    }

    async fn foreign_body(&mut self, head: Bytes) -> ApiError {
        ApiError::from_body(200, None, &[head, self.up_to(SAMPLE).await].concat().into())
    }

    async fn has_more(&mut self) -> Result<bool, ApiError> {
        while self.current.is_empty() {
            match self.chunks.next().await {
                Some(chunk) => self.current = chunk?,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, ApiError> {
        self.consumed += length as u64;
        if self.current.len() >= length {
            return Ok(self.current.split_to(length));
        }
        let mut whole = BytesMut::with_capacity(length);
        while whole.len() < length {
            if !self.has_more().await? {
                return unreadable("it ends in the middle of an object");
            }
            whole.extend_from_slice(&self.current.split_to(self.current.len().min(length - whole.len())));
        }
        Ok(whole.freeze())
    }

    async fn varint(&mut self) -> Result<u64, ApiError> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1).await?.get_u8();
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        unreadable("a number has no end")
    }

    /// Envelopes and lists have only fields that carry their length.
    async fn field_head(&mut self) -> Result<FieldHead, ApiError> {
        let key = self.varint().await?;
        if key & 7 != LENGTH_DELIMITED {
            return unreadable("it is not a protobuf list");
        }
        Ok(FieldHead { field: key >> 3, length: self.varint().await? })
    }
}

struct FieldHead {
    field: u64,
    length: u64,
}

pub struct ListReader {
    reader: Reader,
    end: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ListPart {
    Metadata(Bytes),
    Item(Bytes),
}

impl ListReader {
    /// `None` only after the whole list: one that is cut short is an error, never a shorter list.
    pub async fn next(&mut self) -> Result<Option<ListPart>, ApiError> {
        while self.reader.consumed < self.end {
            let FieldHead { field, length } = self.reader.field_head().await?;
            if self.reader.consumed.saturating_add(length) > self.end {
                return unreadable("an object overruns its list");
            }
            let body = self.reader.take(checked_length(length)?).await?;
            match field {
                1 => return Ok(Some(ListPart::Metadata(body))),
                2 => return Ok(Some(ListPart::Item(body))),
                _ => {}
            }
        }
        // An HTTP/1.1 connection is used again only if its body was read to the end.
        self.reader.up_to(SAMPLE).await;
        Ok(None)
    }
}
