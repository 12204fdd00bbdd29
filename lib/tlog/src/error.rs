/// Why a proof, note, key or policy was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not in the format at all.
    #[error("malformed {what}: {why}")]
    Malformed {
        /// The format that was expected.
        what: &'static str,
        /// What is wrong with the input.
        why: String,
    },
    /// A key has a signature type that this version does not know.
    #[error("the key has the signature type {0}, which this version does not know")]
    UnknownKeyType(u8),
    /// A proof was asked for, or offered, for positions that the tree does not have.
    #[error("{0}")]
    OutOfRange(String),
    /// A well-formed proof does not prove what it claims.
    #[error("{0}")]
    BadProof(String),
    /// A signature names a trusted key but that key did not make it.
    #[error("the signature by {0} does not match the signed text")]
    BadSignature(String),
    /// The signatures that hold are not enough for the policy.
    #[error("{0}")]
    Untrusted(String),
}

impl Error {
    pub(crate) fn malformed(what: &'static str, why: impl Into<String>) -> Self {
        Self::Malformed { what, why: why.into() }
    }
}
