//! What users have stored opens whole.

use berth_api::pools::{AnyPool, HealthStatus, PoolObject};
use berth_core::PoolKind;

use crate::harness::*;

/// The pools, Blocks and VM of format 1.
fn format_1() -> Result<Vec<Value>> {
    let list: Value = serde_saphyr::from_str(&std::fs::read_to_string(root().join("tests/stored/format-1.yaml"))?)?;
    Ok(items(&list["items"])?.to_vec())
}

fn of_kind(kind: &str) -> Result<Vec<Value>> {
    let objects: Vec<_> = format_1()?.into_iter().filter(|object| object["kind"] == kind).collect();
    ensure!(!objects.is_empty(), "there is no {kind}");
    Ok(objects)
}

/// Runs a test on a cluster that has those objects, and no release of Berth.
fn with_format_1(test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    with_chart(json!({}), async |bed| {
        bed.uninstall().await?;
        for object in format_1()? {
            let stored = bed.api.create(&object).await?;
            if object["kind"] == "DomainPool" {
                bed.api.set_status(&stored, object["status"].clone()).await?;
            }
        }
        test(bed).await
    })
}

#[test]
fn a_block_of_format_1_is_read_and_written_back_unchanged() -> Result<()> {
    for block in of_kind("Block")? {
        let read = berth_api::block::decode(&block.to_string()).unwrap();
        assert!(read.block.unknown.is_empty() && !read.block.foreign, "{read:?}");
        assert_eq!(berth_api::block::encode(&read.id, &read.block, None)["spec"], block["spec"]);
    }
    Ok(())
}

#[test]
fn the_crds_keep_every_field_of_format_1() -> Result<()> {
    with_format_1(async |bed| {
        for object in format_1()? {
            let stored = bed.api.reread(&object).await?.object()?;
            assert_eq!(merge(stored["spec"].clone(), object["spec"].clone()), stored["spec"], "a field was dropped");
        }
        for object in of_kind("DomainPool")? {
            let stored = bed.api.reread(&object).await?.object()?.to_string();
            let Ok(AnyPool::Domains(pool)) = PoolObject::read(PoolKind::Domain, &stored).pool else {
                panic!("{stored}")
            };
            assert_eq!(json!(HealthStatus::from(&pool.gives.health)), object["status"]);
        }
        Ok(())
    })
}

#[test]
fn status_counts_every_entry_of_format_1() -> Result<()> {
    with_format_1(async |bed| {
        let status: Value = serde_json::from_str(&bed.berth(&["status", "-o", "json"]).await?)?;
        let row = |pool: &Value| json!([pool["name"], pool["size"], pool["free"], pool["pending"], pool["bound"]]);
        let rows = json!([
            ["default", "15", "10", 2, 2],
            ["blue", "6", "2", 0, 4],
            ["blue6", "1208925819614629174706175", "1208925819614629174706174", 0, 1],
            ["zones", "8", "1", 0, 3],
        ]);
        assert_eq!(Value::from_iter(status["pools"].as_array().unwrap().iter().map(row)), rows);
        Ok(())
    })
}

#[test]
fn a_vm_of_format_1_keeps_its_values_and_gets_them_back_when_an_update_omits_them() -> Result<()> {
    with_format_1(async |bed| {
        let web = bed.api.get("virtualmachines", "default", "web").await?;
        bed.install(&quick(json!({}))).await?;
        // The other holders are gone.
        bed.await_bound(&["02:b7:00:00:00:00", "192.0.2.2", "2001:db8::7", "zone-a"]).await?;
        let bare = json!([{"op": "replace", "path": "/spec/template", "value": {"spec": guest(&["n1"])}}]);
        let restored = bed.api.patch(&web, &bare).await?;
        assert_eq!(
            (values_of([&restored]), &restored["metadata"]["annotations"]),
            (values_of([&web]), &web["metadata"]["annotations"])
        );
        Ok(())
    })
}
