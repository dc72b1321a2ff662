//! Checksums and cryptographic digests.

use firesteel_expr::prelude::*;
use md5::Md5;
use sha1::Sha1;
use sha2::digest::{Digest, core_api::BlockSizeUser};
use sha2::{Sha224, Sha256, Sha384, Sha512};

fn write_digest<D: Digest>(bytes: &[u8], out: &mut String) {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble & 15)]);
    out.extend(D::digest(bytes).iter().flat_map(|byte| [digit(byte >> 4), digit(*byte)]));
}

fn hmac<D: Digest + BlockSizeUser>(key: &[u8], message: &[u8]) -> Vec<u8> {
    let mut block = if key.len() > D::block_size() { D::digest(key).to_vec() } else { key.to_vec() };
    block.resize(D::block_size(), 0);
    let keyed = |pad: u8| D::new_with_prefix(block.iter().map(|byte| byte ^ pad).collect::<Vec<u8>>());
    keyed(0x5C).chain_update(keyed(0x36).chain_update(message).finalize()).finalize().to_vec()
}

fn authenticate(key: &[u8], message: &[u8], algorithm: &str) -> Result<Vec<u8>> {
    Ok(match algorithm.to_uppercase().replace('-', "").as_str() {
        "MD5" => hmac::<Md5>(key, message),
        "SHA1" => hmac::<Sha1>(key, message),
        "SHA224" => hmac::<Sha224>(key, message),
        "SHA256" => hmac::<Sha256>(key, message),
        "SHA384" => hmac::<Sha384>(key, message),
        "SHA512" => hmac::<Sha512>(key, message),
        _ => bail!(Runtime, "INVALID_PARAMETER_VALUE.HMAC_ALGORITHM", "There is no hash '{algorithm}'."),
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let digest = |name, doc, write: fn(&[u8], &mut String)| {
        scalar(name)
            .doc(doc)
            .takes([BINARY])
            .returns(STRING)
            .kernel(writer!(|out: &mut String, bytes: &[u8]| write(bytes, out)))
    };
    vec![
        digest("md5", "The MD5 digest, in hexadecimal.", write_digest::<Md5>),
        digest("sha1", "The SHA-1 digest, in hexadecimal.", write_digest::<Sha1>).aliases(&["sha"]),
        scalar("sha2")
            .doc("The SHA-2 digest of 224, 256, 384 or 512 bits, in hexadecimal.")
            .takes([BINARY, INT])
            .returns(STRING)
            .nullable()
            .kernel(writer!(|out: &mut String, bytes: &[u8], bits: i32| {
                match bits {
                    224 => write_digest::<Sha224>(bytes, out),
                    0 | 256 => write_digest::<Sha256>(bytes, out),
                    384 => write_digest::<Sha384>(bytes, out),
                    512 => write_digest::<Sha512>(bytes, out),
                    _ => {}
                }
                !out.is_empty()
            })),
        scalar("crc32")
            .doc("The CRC-32 checksum.")
            .takes([BINARY])
            .returns(LONG)
            .kernel(kernel!(|bytes: &[u8]| i64::from(crc32fast::hash(bytes)))),
        scalar("hmac")
            .doc("The authentication code of a message under a key.")
            .takes([BINARY, BINARY, STRING])
            .defaults(["SHA-256".into()])
            .returns(BINARY)
            .nullable()
            .kernel(kernel!(|key: &[u8], message: &[u8], algorithm: &str| authenticate(key, message, algorithm)?)),
    ]
}
