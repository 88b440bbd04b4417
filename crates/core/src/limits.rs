//! How much one object may bring, and how much of what all share one tenant may take. docs/limits.md lists them all.

use std::time::Duration;

pub const MAX_INTERFACES: usize = 256;
/// Addresses on one interface. A real one has one or two.
pub const MAX_ADDRESSES: usize = 16;
/// The MACs and addresses that one object may leave admission with.
pub const MAX_VALUES: usize = 1024;
/// Those that are read of a stored object, on which a network plugin may have repeated each.
pub const MAX_STORED_VALUES: usize = 2 * MAX_VALUES;
/// The bytes of one MAC or address, or of a UID.
pub const MAX_WORD: usize = 128;
/// The bytes of an object's name, and so of a pool's or a network's.
pub const MAX_NAME: usize = 253;
/// The pools that one annotation may name.
pub const MAX_NAMED_POOLS: usize = 64;
/// The pools that an explanation lists for one interface, of each kind.
pub const MAX_POOLS_EXPLAINED: usize = 32;
/// The entries that the webhook lists for a tenant.
pub const MAX_ENTRIES_SHOWN: usize = 16_384;
/// The labels, values and tolerations by which a workload that Berth places may choose its nodes.
pub const MAX_NODE_TESTS: usize = 128;
/// The ranges in one list of a pool.
pub const MAX_RANGES: usize = 1024;
/// The domains of one DomainPool, or of one cluster. Cluster API allows 100.
pub const MAX_DOMAINS: usize = 256;

/// What one namespace may have pending: values, and the Blocks that they are in.
pub const MAX_PENDING: usize = 16_384;
pub const MAX_PENDING_BLOCKS: usize = 512;
/// The values of one pool that a controller may have pending while its objects are not seen to be stored.
pub const MAX_PENDING_OF_CONTROLLER: usize = 256;
/// So many of a pool's values may be pending for one namespace or controller, however few are left.
pub const MIN_PENDING: usize = 4;
/// So many of a pool's values may go to one object, however few that leaves.
pub const MIN_OF_OBJECT: usize = 16;
/// A value that has been pending for longer is probably for an object that was refused.
pub const OVERDUE: Duration = Duration::from_secs(3);

/// A namespace may have one more value pending for each that was admitted within this time and is now confirmed.
pub const RECENT: Duration = Duration::from_secs(10);

/// How many freed values of one space a process remembers, and of one pool its status.
pub const MAX_RESTING: usize = 1024;
pub const MAX_RESTING_SHOWN: usize = 64;
/// The addresses that one pool withholds because workloads still have a narrower subnet.
pub const MAX_WITHHELD: usize = 32;

/// Whether a tenant that has `taken` of something may take one more, while `free` are left.
///
/// One that is alone gets four fifths, and each further one four fifths of the rest, so there is some for a newcomer.
pub fn is_within_share(taken: usize, free: usize) -> bool {
    taken < free.saturating_mul(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_tenant_leaves_some_for_the_next() {
        for (mut free, expected) in [(256, [205, 41, 8, 2]), (16, [13, 3, 0, 0]), (1, [1, 0, 0, 0])] {
            let taken = expected.map(|_| {
                let taken = (0..).find(|taken| !is_within_share(*taken, free - taken)).unwrap();
                free -= taken;
                taken
            });
            assert_eq!(taken, expected);
        }
    }
}
