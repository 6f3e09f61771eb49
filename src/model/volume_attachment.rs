//! A VolumeAttachment, which keeps a volume from being used elsewhere.

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub node: Name,
}
