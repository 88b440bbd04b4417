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
    Ok(json[list].as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect())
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

#[test]
fn the_commands_show_the_ledger_and_audit_finds_what_is_wrong_with_it() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        for (arguments, reason) in
            [("status", "does not have Berth's CRDs"), ("import kubemacpool", "is KubeMacPool installed?")]
        {
            let (code, _, error) = run(bed, arguments).await?;
            assert!(code == 2 && error.contains(reason), "{error}");
        }
        bed.install(&quick(json!({}))).await?;
        bed.kubectl(&["apply", "-f", "-"], TYPED_POOLS).await?;
        bed.kubectl(&["wait", "--for=condition=Ready", "macpools,ippools", "--all"], "").await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        let gone = bed
            .api
            .create(&pod("gone", r#"[{"name": "red", "interface": "\u001b[2J", "mac": "0a:00:00:00:00:01"}]"#))
            .await?;
        bed.await_bound(&values_of([&web, &gone])).await?;
        assert_eq!(run(bed, "audit").await?.1, "No duplicates, leaks or unrecorded values. Entries: 4.\n");
        bed.leader().await?.process.terminate().await?;
        bed.api.try_create(&doomed(vm("typo", &["default"]))).await?.refused(422, "metadata.labels")?;

        let mut plugin = bed.command(&tools::path("kubectl")?, &["berth", "status"]);
        plugin.env("PATH", bed.binary.parent().unwrap());
        let status = output(plugin, "").await?;
        let expected = "\
POOL             READY  SIZE  FREE  PENDING  BOUND  OUTSIDE  USED
MacPool/default  yes    4     2     1        1      0        [##########..........]  50%
IpPool/blue      yes    1     0     0        1      0        [####################] 100%
";
        assert!(status.starts_with(expected), "{status}");
        assert_eq!(column(bed, "status", "pools", "free").await?, ["2", "0", "0"]);
        for (arguments, holders) in [
            ("list --pool default", &["web", "typo"][..]),
            ("list --state pending", &["typo"]),
            ("list -n other", &[]),
            ("who 02B7.0000.0000", &["web"]),
            ("who 2001:0DB8:0:0::A/64", &["web"]),
            ("who ::ffff:192.0.2.254", &["web"]),
        ] {
            assert_eq!(column(bed, arguments, "entries", "name").await?, holders, "{arguments}");
        }
        let table = run(bed, "list").await?.1;
        assert!(table.contains(r"\u{1b}[2J") && !table.contains('\u{1b}'), "{table}");
        assert_eq!(
            run(bed, "who 192.0.2.9").await?,
            (1, "Nobody holds 192.0.2.9. It lies in IpPool \"blue\".\n".into(), String::new())
        );
        assert_eq!(
            run(bed, "list --pool bleu").await?,
            (2, String::new(), "berth: there is no pool \"bleu\"\n".into())
        );

        bed.api.delete(&gone).await?;
        bed.api.create(&within("kube-system", vm_with_mac("twin", &mac(0)))).await?;
        assert_eq!(
            column(bed, "audit --settle 1s", "findings", "problem").await?,
            ["duplicate", "leak", "leak", "unrecorded"]
        );
        bed.start_pods().await?;
        let (code, table, _) = run(bed, "audit").await?;
        let row = "duplicate  02:b7:00:00:00:00  mac    VirtualMachine/default/web, VirtualMachine/kube-system/twin";
        assert_eq!((code, table.lines().skip(1).collect::<Vec<_>>()), (1, vec![row]));
        Ok(())
    })
}
