//! An EndpointSlice, which says which pods a Service sends traffic to.

use super::Uid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointSlice {
    pub ready_pods: Vec<Uid>,
}
