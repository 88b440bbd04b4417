//! A guest that reports addresses that it was not given.

use crate::harness::*;

/// The VM `thief` was given 192.0.2.1. It reports the address of `victim`, and a free one. Returns its VMI.
async fn steal(bed: &Testbed) -> Result<Value> {
    bed.add_pool(&blue_pool()).await?;
    let all = create_all(bed, [vm_with_ip("thief", "192.0.2.1"), vm_with_ip("victim", "192.0.2.2")]).await?;
    let (vmi, _) = bed.start_guest(&all[0]).await?;
    bed.report(&vmi, &[("n1", "192.0.2.2 192.0.2.3 2001:db8::1")]).await
}

#[test]
fn an_unexpected_address_is_reported_until_the_guest_gives_it_up() -> Result<()> {
    with_berth(async |bed| {
        let (vmi, leader) = (steal(bed).await?, bed.leader().await?);
        for (cause, words) in [
            ("held", r#"192.0.2.2, which VirtualMachine "victim" holds"#),
            ("unassigned", "192.0.2.3, which is not the address that it was given"),
        ] {
            await_saying(bed, "UnexpectedAddress", "thief", words).await?;
            await_metric(&leader, &format!(r#"berth_unexpected_addresses{{cause="{cause}"}}"#), 1.0).await?;
        }
        bed.report(&vmi, &[("n1", "192.0.2.1")]).await?;
        await_metric(&leader, "berth_unexpected_addresses", 0.0).await
    })
}

#[test]
fn what_a_guest_reports_changes_no_entry() -> Result<()> {
    with_berth(async |bed| {
        steal(bed).await?;
        stays_bound(bed, &["192.0.2.1", "192.0.2.2"]).await
    })
}

#[test]
fn the_audit_warns_of_a_reported_address_that_a_pool_could_give() -> Result<()> {
    with_berth(async |bed| {
        steal(bed).await?;
        bed.await_bound(&["192.0.2.1", "192.0.2.2"]).await?;
        let warning = "Warning: VirtualMachine/default/thief reports 192.0.2.3, which lies in a pool and has no entry.";
        assert_eq!(Vec::from_iter(bed.berth(&["audit"]).await?.lines().skip(1)), [warning]);
        Ok(())
    })
}
