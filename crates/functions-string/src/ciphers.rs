//! AES. A ciphertext starts with its initialization vector, in the modes that have one.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::consts::{U12, U16};
use aes::cipher::{BlockCipher, BlockDecrypt, BlockDecryptMut, BlockEncrypt, BlockEncryptMut, KeyInit, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::{Aead, Payload};
use firesteel_expr::prelude::*;
use rand::RngCore;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Ecb,
    Cbc,
    Gcm,
}

struct Cipher<'a> {
    mode: Mode,
    key: &'a [u8],
    associated: &'a [u8],
}

impl<'a> Cipher<'a> {
    fn new(key: &'a [u8], mode: &str, padding: &str, associated: &'a [u8]) -> Result<Self> {
        let mode = match (mode.to_uppercase().as_str(), padding.to_uppercase().as_str()) {
            ("ECB", "PKCS" | "DEFAULT") => Mode::Ecb,
            ("CBC", "PKCS" | "DEFAULT") => Mode::Cbc,
            ("GCM", "NONE" | "DEFAULT") => Mode::Gcm,
            _ => bail!(Runtime, "UNSUPPORTED_FEATURE.AES_MODE", "AES has no mode {mode} with the padding {padding}."),
        };
        if ![16, 24, 32].contains(&key.len()) {
            bail!(
                Runtime,
                "INVALID_PARAMETER_VALUE.AES_KEY_LENGTH",
                "An AES key has 16, 24 or 32 bytes, not {}.",
                key.len()
            );
        }
        if mode != Mode::Gcm && !associated.is_empty() {
            bail!(Runtime, "UNSUPPORTED_FEATURE.AES_MODE_AAD", "Only GCM takes associated data.");
        }
        Ok(Self { mode, key, associated })
    }

    fn vector_length(&self) -> usize {
        [0, 16, 12][self.mode as usize]
    }

    fn run_with<C: BlockCipher<BlockSize = U16> + BlockEncrypt + BlockDecrypt + KeyInit>(
        &self,
        encrypt: bool,
        vector: &[u8],
        msg: &[u8],
    ) -> Option<Vec<u8>> {
        let (key, payload) = (self.key, Payload { msg, aad: self.associated });
        match (self.mode, encrypt) {
            (Mode::Ecb, true) => Some(C::new_from_slice(key).ok()?.encrypt_padded_vec::<Pkcs7>(msg)),
            (Mode::Ecb, false) => C::new_from_slice(key).ok()?.decrypt_padded_vec::<Pkcs7>(msg).ok(),
            (Mode::Cbc, true) => {
                Some(cbc::Encryptor::<C>::new_from_slices(key, vector).ok()?.encrypt_padded_vec_mut::<Pkcs7>(msg))
            }
            (Mode::Cbc, false) => {
                cbc::Decryptor::<C>::new_from_slices(key, vector).ok()?.decrypt_padded_vec_mut::<Pkcs7>(msg).ok()
            }
            (Mode::Gcm, true) => AesGcm::<C, U12>::new_from_slice(key).ok()?.encrypt(vector.into(), payload).ok(),
            (Mode::Gcm, false) => AesGcm::<C, U12>::new_from_slice(key).ok()?.decrypt(vector.into(), payload).ok(),
        }
    }

    fn run(&self, encrypt: bool, vector: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let result = match self.key.len() {
            _ if vector.len() != self.vector_length() => None,
            16 => self.run_with::<Aes128>(encrypt, vector, message),
            24 => self.run_with::<Aes192>(encrypt, vector, message),
            _ => self.run_with::<Aes256>(encrypt, vector, message),
        };
        result.ok_or_else(|| {
            error!(Runtime, "INVALID_PARAMETER_VALUE.AES_CRYPTO_ERROR", "The input does not fit this key and mode.")
        })
    }

    fn encrypt(&self, message: &[u8], given_vector: &[u8]) -> Result<Vec<u8>> {
        let mut output = given_vector.to_vec();
        match (given_vector.len(), self.vector_length()) {
            (0, needed) => {
                output.resize(needed, 0);
                rand::rng().fill_bytes(&mut output);
            }
            (_, 0) => bail!(Runtime, "UNSUPPORTED_FEATURE.AES_MODE_IV", "ECB takes no initialization vector."),
            (given, needed) if given != needed => {
                bail!(
                    Runtime,
                    "INVALID_PARAMETER_VALUE.AES_IV_LENGTH",
                    "The initialization vector must have {needed} bytes, not {given}."
                )
            }
            _ => {}
        }
        output.extend(self.run(true, &output, message)?);
        Ok(output)
    }

    fn decrypt(&self, input: &[u8]) -> Result<Vec<u8>> {
        let (vector, message) = input.split_at(self.vector_length().min(input.len()));
        self.run(false, vector, message)
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let decrypter = |name, doc, fails: bool| {
        scalar(name)
            .doc(doc)
            .takes([BINARY, BINARY, STRING, STRING, BINARY])
            .defaults(["GCM".into(), "DEFAULT".into(), "".into()])
            .returns(BINARY)
            .nullable()
            .kernel(kernel!(|input: &[u8], key: &[u8], mode: &str, padding: &str, associated: &[u8]| {
                let message = Cipher::new(key, mode, padding, associated).and_then(|cipher| cipher.decrypt(input));
                if fails { Some(message?) } else { message.ok() }
            }))
    };
    vec![
        scalar("aes_encrypt")
            .doc("Encrypts with AES in GCM, CBC or ECB mode.")
            .takes([BINARY, BINARY, STRING, STRING, BINARY, BINARY])
            .defaults(["GCM".into(), "DEFAULT".into(), "".into(), "".into()])
            .returns(BINARY)
            .nullable()
            .kernel(kernel!(|message: &[u8],
                             key: &[u8],
                             mode: &str,
                             padding: &str,
                             vector: &[u8],
                             associated: &[u8]| {
                Cipher::new(key, mode, padding, associated)?.encrypt(message, vector)?
            })),
        decrypter("aes_decrypt", "Decrypts what `aes_encrypt` gave.", true),
        decrypter("try_aes_decrypt", "Like `aes_decrypt`, but null where that fails.", false),
    ]
}
