//! Our extension of the protocol for distributed matrices.

use bytes::{Buf, Bytes};
use firesteel::Frame;
use firesteel::ml::{Data, MatrixCall};
use firesteel_types::{Result, unsupported};

use super::Converter;
use crate::decode::decode;

pub(super) const TYPE_URL: &str = "firesteel/matrix";

impl Converter<'_> {
    /// The request is JSON of the call and of a count, that many doubles of a local matrix, and the relation.
    pub(super) fn matrix_call(&mut self, mut request: Bytes) -> Result<Frame> {
        let mut head = serde_json::Deserializer::from_slice(&request).into_iter::<(MatrixCall, usize)>();
        let (call, count) = head.next().and_then(Result::ok).ok_or_else(|| unsupported!("this call of a matrix"))?;
        request.advance(head.byte_offset());
        let local = (0..count).map_while(|_| request.try_get_f64_le().ok()).collect();
        let input = Data::new(&self.session.host(), &self.frame(decode(request)?)?.plan())?;
        self.session.frame(&call.on(&input, local)?.plan)
    }
}
