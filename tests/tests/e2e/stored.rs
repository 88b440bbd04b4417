//! What users have stored opens whole.

use berth_api::pools::{AnyPool, HealthStatus, PoolObject};
use berth_core::PoolKind;

use crate::harness::*;

#[test]
fn format_1_opens_whole() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        bed.kubectl(&["create", "-f", "-"], &bed.berth(&["crds"]).await?).await?;
        bed.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").await?;
        let list: Value = serde_saphyr::from_str(&std::fs::read_to_string(root().join("tests/stored/format-1.yaml"))?)?;
        for item in list["items"].as_array().unwrap() {
            let mut stored = bed.api.create(item).await?;
            assert_eq!(merge(stored["spec"].clone(), item["spec"].clone()), stored["spec"], "a field was dropped");
            if item["kind"] == "Block" {
                let read = berth_api::block::decode(&stored.to_string()).unwrap();
                assert!(read.block.unknown.is_empty() && !read.block.foreign, "{read:?}");
                assert_eq!(berth_api::block::encode(&read.id, &read.block, None)["spec"], item["spec"]);
            } else if item["kind"] == "DomainPool" {
                stored = bed.api.set_status(&stored, item["status"].clone()).await?;
                let Ok(AnyPool::Domains(pool)) = PoolObject::read(PoolKind::Domain, &stored.to_string()).pool else {
                    panic!("{stored}")
                };
                assert_eq!(json!(HealthStatus::from(&pool.gives.health)), item["status"]);
            }
        }
        let status: Value = serde_json::from_str(&bed.berth(&["status", "-o", "json"]).await?)?;
        let row = |pool: &Value| json!([pool["name"], pool["size"], pool["free"], pool["pending"], pool["bound"]]);
        let rows = json!([
            ["default", "15", "10", 2, 2],
            ["blue", "6", "2", 0, 4],
            ["blue6", "1208925819614629174706175", "1208925819614629174706174", 0, 1],
            ["zones", "8", "1", 0, 3],
        ]);
        assert_eq!(Value::from_iter(status["pools"].as_array().unwrap().iter().map(row)), rows);

        // Only the VM is still there. It keeps its values, and gets them back when an update omits them.
        let web = bed.api.get("virtualmachines", "default", "web").await?;
        bed.install(&quick(json!({"crds": {"install": false}}))).await?;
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
