//! What a rank publishes at the rendezvous: where it listens for each of the others.

use serde::{Deserialize, Serialize};

/// Gloo's addresses are long and differ in little but the port. Every rank receives all of them, so
/// written in full those of 512 ranks would make 18 GB.
#[derive(Serialize, Deserialize)]
pub(super) struct PeerAddress {
    first: Vec<u8>,
    /// The positions at which addresses differ, each with every address's byte there.
    columns: Vec<(usize, Vec<u8>)>,
}

impl PeerAddress {
    /// `addresses` are one or more, of one length.
    pub(super) fn new(addresses: &[Vec<u8>]) -> Self {
        let first = addresses[0].clone();
        let column = |at: usize| (at, addresses.iter().map(|it| it[at]).collect::<Vec<_>>());
        let columns = (0..first.len()).map(column);
        let columns = columns.filter(|(at, bytes)| bytes.iter().any(|&byte| byte != first[*at]));
        let columns = columns.collect();
        Self { first, columns }
    }

    pub(super) fn address(&self, index: usize) -> Option<Vec<u8>> {
        let mut address = self.first.clone();
        for (at, bytes) in &self.columns {
            *address.get_mut(*at)? = *bytes.get(index)?;
        }
        Some(address)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::same_cases())]

        #[test]
        fn every_address_comes_back(addresses in vec(vec(0..2_u8, 9), 1..5)) {
            let packed = PeerAddress::new(&addresses);
            for (index, address) in addresses.into_iter().enumerate() {
                prop_assert_eq!(packed.address(index), Some(address));
            }
        }
    }
}
