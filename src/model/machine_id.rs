//! The UUID in a machine's firmware, which its kubelet and its BMC both report.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What boards carry when their maker has set no UUID.
const PLACEHOLDERS: [u128; 4] = [
    0x03000200_0400_0500_0006_000700080009,
    0x12345678_1234_5678_90ab_cddeefaabbcc,
    0x4c4c4544_0000_2010_8020_80c04f202020,
    0x00000000_0000_0000_0000_ffffffffffff,
];

/// Two are equal if they differ only in their byte order, on which SMBIOS, IPMI and vendors disagree.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct MachineId {
    spelled: [u8; 16],
    /// The same for each byte order.
    canonical: [u8; 16],
}

impl MachineId {
    /// SMBIOS turns the first three fields round, and IPMI the whole.
    fn new(spelled: [u8; 16]) -> Self {
        let smbios = |bytes: [u8; 16]| Uuid::from_bytes_le(bytes).into_bytes();
        let ipmi = |bytes: [u8; 16]| u128::from_le_bytes(bytes).to_be_bytes();
        let orders = [spelled, ipmi(smbios(ipmi(spelled)))].into_iter().flat_map(|bytes| [bytes, smbios(bytes)]);
        let canonical = orders.flat_map(|bytes| [bytes, ipmi(bytes)]).min();
        Self { spelled, canonical: canonical.unwrap_or_default() }
    }

    /// `None` for a placeholder.
    pub fn from_bytes(bytes: [u8; 16]) -> Option<Self> {
        let id = Self::new(bytes);
        let is_filler = bytes.iter().all(|byte| *byte == bytes[0]);
        let is_known_default = PLACEHOLDERS.iter().any(|it| Self::new(it.to_be_bytes()) == id);
        (!is_filler && !is_known_default).then_some(id)
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::from_bytes(Uuid::try_parse(text.trim()).ok()?.into_bytes())
    }

    pub fn bytes(self) -> [u8; 16] {
        self.canonical
    }
}

impl PartialEq for MachineId {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

impl Eq for MachineId {}

impl Ord for MachineId {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.canonical.cmp(&other.canonical)
    }
}

impl PartialOrd for MachineId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.spelled).fmt(f)
    }
}

impl From<MachineId> for String {
    fn from(id: MachineId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for MachineId {
    type Error = uuid::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Uuid::try_parse(&text).map(|uuid| Self::new(uuid.into_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_the_same_in_every_byte_order_and_spelling() {
        let id = MachineId::parse("00112233-4455-6677-8899-aabbccddeeff").unwrap();
        for same in [
            "33221100-5544-7766-8899-AABBCCDDEEFF",
            "ffeeddccbbaa99887766554433221100",
            "ffeeddcc-bbaa-9988-6677-445500112233",
            " {00112233-4455-6677-8899-aabbccddeeff}\n",
        ] {
            assert_eq!(MachineId::parse(same), Some(id), "{same}");
        }
        assert_ne!(MachineId::parse("00112233-4455-6677-8899-aabbccddeefe"), Some(id));
    }

    #[test]
    fn a_placeholder_is_no_identity() {
        for text in [
            "",
            "Not Settable",
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "03000200-0400-0500-0006-000700080009",
            "00020003-0004-0005-0006-000700080009",
        ] {
            assert_eq!(MachineId::parse(text), None, "{text}");
        }
    }
}
