//! Requests whose events are still encoded.

use bytes::{Buf, BufMut, Bytes};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

/// The same as an [`AppendRequest`](crate::ledger::AppendRequest) on the wire. The ledger reads this, so that an event
/// that cannot be decoded is refused alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RawAppendRequest {
    /// Each an encoded [`Event`](crate::event::Event). Decoding keeps at most one more than [`Self::MAX_EVENTS`].
    pub events: Vec<Bytes>,
    /// A [`Wait`](crate::ledger::Wait).
    pub wait: i32,
    /// Whether the response is to be signed.
    pub signed_ack: bool,
    /// Whether it is to have the records.
    pub with_records: bool,
    /// Whether it is to have the proofs.
    pub with_proofs: bool,
}

impl RawAppendRequest {
    /// The most events in a batch.
    pub const MAX_EVENTS: usize = 16_384;

    /// The numbers of the flags that are set.
    fn flags(&self) -> impl Iterator<Item = u32> {
        [(3, self.signed_ack), (4, self.with_records), (5, self.with_proofs)]
            .into_iter()
            .filter_map(|(tag, is_set)| is_set.then_some(tag))
    }
}

/// Written out, since a derived decoder would spend 32 bytes on each of millions of empty events before any limit applied.
impl Message for RawAppendRequest {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        encoding::bytes::encode_repeated(1, &self.events, buf);
        encoding::int32::encode(2, &self.wait, buf);
        self.flags().for_each(|tag| encoding::bool::encode(tag, &true, buf));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        ctx: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            1 if self.events.len() <= Self::MAX_EVENTS => {
                encoding::bytes::merge_repeated(wire_type, &mut self.events, buf, ctx)
            }
            2 => encoding::int32::merge(wire_type, &mut self.wait, buf, ctx),
            3 => encoding::bool::merge(wire_type, &mut self.signed_ack, buf, ctx),
            4 => encoding::bool::merge(wire_type, &mut self.with_records, buf, ctx),
            5 => encoding::bool::merge(wire_type, &mut self.with_proofs, buf, ctx),
            _ => encoding::skip_field(wire_type, tag, buf, ctx),
        }
    }

    fn encoded_len(&self) -> usize {
        let flags: usize = self.flags().map(|tag| encoding::bool::encoded_len(tag, &true)).sum();
        encoding::bytes::encoded_len_repeated(1, &self.events) + encoding::int32::encoded_len(2, &self.wait) + flags
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// The same as an [`AuthorizeRequest`](crate::ledger::AuthorizeRequest) on the wire. The ledger reads this, so that it
/// cannot overlook a limit in a field that it does not know.
#[derive(Clone, PartialEq, Message)]
pub struct RawAuthorizeRequest {
    /// An encoded [`Event`](crate::event::Event).
    #[prost(bytes = "bytes", tag = "1")]
    pub event: Bytes,
    /// Whether the response is to be signed.
    #[prost(bool, tag = "2")]
    pub signed_ack: bool,
    /// Whether it is to have the records.
    #[prost(bool, tag = "3")]
    pub with_records: bool,
}
