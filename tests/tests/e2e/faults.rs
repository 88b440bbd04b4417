//! Real faults.

use crate::harness::*;

#[test]
fn a_write_that_is_stored_after_the_hold_is_adopted_and_reported() -> Result<()> {
    on_own_berth(chaos::setup(), json!({}), async |bed| {
        bed.add_pool(&macs(1)).await?;
        let (gate, late) = (bed.gate().await?, labelled(vm("late", &["default"]), "gate", ""));
        let meanwhile = async {
            let (_, allow) = gate.next().await?;
            await_event(bed, "RolledBack", "late").await?;
            bed.api.create(&vm("next", &["default"])).await?;
            allow.send(true).ok().context("the create was abandoned")
        };
        tokio::try_join!(bed.api.create(&late), meanwhile)?;
        bed.await_bound(&[mac(0), mac(0)]).await?;
        await_saying(bed, "Duplicate", "late", r#"VirtualMachine "next""#).await?;
        await_saying(bed, "Duplicate", "next", r#"VirtualMachine "late""#).await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 1.0).await?;
        // Both checks of the chaos run see it too.
        assert_eq!(chaos::history(bed).await?.duplicates.len(), 1);
        let duplicate = "duplicate 02:b7:00:00:00:00 [VirtualMachine/default/late,VirtualMachine/default/next]";
        await_findings(bed, &[duplicate]).await
    })
}
