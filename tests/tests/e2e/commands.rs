//! The operator's commands.

use crate::harness::*;

/// The exit code, and what the command printed on both streams.
async fn run(bed: &Testbed, arguments: &str) -> Result<(i32, String, String)> {
    let output = tokio::process::Command::from(bed.command(&bed.binary, &arguments.split(' ').collect::<Vec<_>>()))
        .output()
        .await?;
    Ok((output.status.code().unwrap(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

async fn column(bed: &Testbed, arguments: &str, list: &str, field: &str) -> Result<Vec<String>> {
    let json: Value = serde_json::from_str(&run(bed, &format!("{arguments} -o json")).await?.1)?;
    Ok(items(&json[list])?.iter().map(|row| row[field].as_str().unwrap().to_owned()).collect())
}

const TYPED_POOLS: &str = "\u{feff}apiVersion: berth.dev/v1\r
kind: MacPool\r
metadata: {name: default}\r
spec: {ranges: [02-B7-00-00-00-00 - 02-B7-00-00-00-03]}\r
---\r
apiVersion: berth.dev/v1\r
kind: IpPool\r
metadata: {name: blue}\r
spec: {ranges: [' 192.0.2.77/24'], exclude: [192.0.2.1 - 192.0.2.253], networks: [default/blue]}\r
---\r
apiVersion: berth.dev/v1\r
kind: IpPool\r
metadata: {name: six}\r
spec: {ranges: ['2001:0DB8:0000:0000:0000:0000:0000:000A-2001:db8::a'], prefix: 64, networks: [default/blue]}\r
";

/// Fills the ledger with four bound entries. Returns the pod that has the one outside every pool.
async fn four_bound(bed: &Testbed) -> Result<Value> {
    bed.kubectl(&["apply", "-f", "-"], TYPED_POOLS).await?;
    bed.kubectl(&["wait", "--for=condition=Ready", "macpools,ippools", "--all"], "").await?;
    let web = bed.api.create(&vm("web", &["n1"])).await?;
    let odd = pod("odd", r#"[{"name": "red", "interface": "\u001b[2J", "mac": "0a:00:00:00:00:01"}]"#);
    let odd = bed.api.create(&odd).await?;
    bed.await_bound(&values_of([&web, &odd])).await.map(|()| odd)
}

/// The same, and an entry that stays pending because the reconciler is stopped.
async fn four_bound_and_one_pending(bed: &Testbed) -> Result<Value> {
    let odd = four_bound(bed).await?;
    bed.stop_leader().await?;
    bed.api.try_create(&doomed(vm("typo", &["default"]))).await?.refused(422, "metadata.labels").map(|()| odd)
}

#[test]
fn a_command_says_what_the_cluster_lacks() -> Result<()> {
    on_own_cluster(Setup { crds: &[], ..Setup::default() }, async |bed| {
        for (arguments, reason) in
            [("status", "does not have Berth's CRDs"), ("import kubemacpool", "is KubeMacPool installed?")]
        {
            let (code, _, error) = run(bed, arguments).await?;
            assert!(code == 2 && error.contains(reason), "{error}");
        }
        Ok(())
    })
}

#[test]
fn status_shows_how_full_each_pool_is_also_as_a_kubectl_plugin() -> Result<()> {
    with_berth(async |bed| {
        four_bound_and_one_pending(bed).await?;
        let mut plugin = bed.command(&tools::path("kubectl")?, &["berth", "status"]);
        plugin.env("PATH", bed.binary.parent().unwrap());
        let status = output(plugin, "").await?;
        let expected = "\
POOL             READY  SIZE  FREE  PENDING  BOUND  OUTSIDE  USED                         SUBNET         GATEWAY
MacPool/default  yes    4     2     1        1      0        [##########..........]  50%  -              -
IpPool/blue      yes    1     0     0        1      0        [####################] 100%  192.0.2.0/24   -
";
        assert!(status.starts_with(expected), "{status}");
        assert_eq!(column(bed, "status", "pools", "free").await?, ["2", "0", "0"]);
        Ok(())
    })
}

#[test]
fn list_filters_by_pool_state_and_namespace() -> Result<()> {
    with_berth(async |bed| {
        four_bound_and_one_pending(bed).await?;
        for (arguments, holders) in
            [("list --pool default", &["web", "typo"][..]), ("list --state pending", &["typo"]), ("list -n other", &[])]
        {
            assert_eq!(column(bed, arguments, "entries", "name").await?, holders, "{arguments}");
        }
        let unknown = (2, String::new(), "berth: there is no pool \"bleu\"\n".into());
        assert_eq!(run(bed, "list --pool bleu").await?, unknown);
        Ok(())
    })
}

#[test]
fn list_escapes_control_characters() -> Result<()> {
    with_berth(async |bed| {
        four_bound(bed).await?;
        let table = run(bed, "list").await?.1;
        assert!(table.contains(r"\u{1b}[2J") && !table.contains('\u{1b}'), "{table}");
        Ok(())
    })
}

#[test]
fn who_names_the_holder_of_a_value_in_any_spelling_or_says_that_there_is_none() -> Result<()> {
    with_berth(async |bed| {
        four_bound(bed).await?;
        for value in ["02B7.0000.0000", "2001:0DB8:0:0::A/64", "::ffff:192.0.2.254"] {
            assert_eq!(column(bed, &format!("who {value}"), "entries", "name").await?, ["web"], "{value}");
        }
        let nobody = (1, "Nobody holds 192.0.2.9. It lies in IpPool \"blue\".\n".into(), String::new());
        assert_eq!(run(bed, "who 192.0.2.9").await?, nobody);
        Ok(())
    })
}

#[test]
fn audit_passes_a_ledger_that_equals_the_objects() -> Result<()> {
    with_berth(async |bed| {
        four_bound(bed).await?;
        assert_eq!(bed.berth(&["audit"]).await?, "No duplicates, leaks or unrecorded values. Entries: 4.\n");
        Ok(())
    })
}

#[test]
fn audit_finds_duplicates_leaks_and_unrecorded_values_but_not_what_the_reconciler_mends() -> Result<()> {
    with_berth(async |bed| {
        bed.api.delete(&four_bound_and_one_pending(bed).await?).await?;
        bed.api.create(&within("kube-system", vm_with_mac("twin", &mac(0)))).await?;
        let problems = column(bed, "audit --settle 1s", "findings", "problem").await?;
        assert_eq!(problems, ["duplicate", "leak", "leak", "unrecorded"]);
        bed.start_pods().await?;
        let (code, table, _) = run(bed, "audit").await?;
        let row = "duplicate  02:b7:00:00:00:00  mac    VirtualMachine/default/web, VirtualMachine/kube-system/twin";
        assert_eq!((code, table.lines().skip(1).collect::<Vec<_>>()), (1, vec![row]));
        Ok(())
    })
}
