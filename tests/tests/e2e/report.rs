//! `berth report`, in a real browser.

use berth_testbed::browser::{self, Browser};

use crate::harness::*;

const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--\u{202e}";

async fn populate(bed: &Testbed) -> Result<()> {
    let blue = json!({"gateway": "192.0.2.1", "exclude": ["192.0.2.2-3"], "requestOnly": ["192.0.2.4"]});
    let elsewhere = |name, range| ip_pool(name, range, json!({"networks": [format!("*/{name}")]}));
    bed.add_pools([
        ip_pool("blue", "192.0.2.0/28", blue),
        elsewhere("wide", "10.1.0.0/16"),
        elsewhere("six", "2001:db8::/64"),
    ])
    .await?;
    let attachments = json!([
        {"name": "wide", "interface": HOSTILE, "ips": ["10.1.5.9/16"]},
        {"name": "six", "ips": ["2001:db8::7/64"]},
    ]);
    let web = with_guest(vm_with_ip("web", "192.0.2.10"), json!({"nodeSelector": {ZONE: HOSTILE}}));
    let twin = within("kube-system", pod("twin", r#"[{"name": "blue", "ips": ["192.0.2.10/28"]}]"#));
    for object in [
        web,
        pod("odd", &attachments.to_string()),
        reservation("kept", json!({"network": "blue", "ips": ["192.0.2.9"]})),
        twin,
    ] {
        bed.api.create(&object).await?;
    }
    bed.await_bound(&["192.0.2.10", "192.0.2.10", "192.0.2.9", "10.1.5.9", "2001:db8::7"]).await?;
    bed.stop_leader().await?;
    bed.api.try_create(&doomed(vm_with_ip("typo", "192.0.2.11"))).await?.refused(422, "metadata.labels")
}

#[test]
fn the_page_shows_the_cluster_can_be_searched_and_sorted_and_runs_nothing_that_users_wrote() -> Result<()> {
    needing(browser::PROGRAMS, || {
        with_berth(async |bed| {
            populate(bed).await?;
            bed.shell("berth report --settle 0s > report.html").await?;
            let page = Browser::start(bed.directory()).await?;
            page.open(&bed.directory().join("report.html")).await?;
            let shown = HOSTILE.replace('\u{202e}', "\\u202e");

            assert_eq!(page.texts("#pools tbody tr").await?[0], "blue|IpPool|192.0.2.0/28|27%|11|2|1|7|Ready");
            assert_eq!(page.texts("#subnets h3").await?, ["10.1.0.0/16", "192.0.2.0/28", "2001:db8::/64"]);
            let script = "[...document.querySelectorAll('.grid')].map(map => [...map.children].map(i => i.className))";
            let cells = page.read(script).await?;
            let blue = "network-or-broadcast gateway excluded excluded request-only free free free free \
                        reserved bound pending free free free network-or-broadcast";
            assert_eq!(
                (&cells[1], items(&cells[0])?.len(), items(&cells[2])?.len()),
                (&json!(Vec::from_iter(blue.split(' '))), 256, 256)
            );
            for (map, cell, expected) in [
                (2, 11, "192.0.2.10: bound, VirtualMachine default/web (n1); bound, Pod kube-system/twin (net1)"),
                (2, 2, "192.0.2.1: gateway"),
                (1, 6, "10.1.5.0 to 10.1.5.255: 1 bound, 255 free"),
                (
                    3,
                    1,
                    "2001:db8:: to 2001:db8::ff:ffff:ffff:ffff: 1 bound, 72,057,594,037,927,934 free, \
                     1 network or broadcast",
                ),
            ] {
                page.hover(&format!("article:nth-child({map}) .grid i:nth-child({cell})")).await?;
                assert_eq!(page.texts(".readout").await?[map - 1], expected);
            }
            let signs =
                "[...document.querySelectorAll('.legend i')].map(sign => getComputedStyle(sign, '::after').content)";
            let signs = Vec::from_iter(items(&page.read(signs).await?)?.iter().map(Value::to_string));
            assert!(signs.len() == 8 && std::collections::BTreeSet::from_iter(&signs).len() == 8, "{signs:?}");
            assert_eq!(page.texts("#zones tbody tr").await?, [format!("{shown}|1|1 VirtualMachine")]);
            assert_eq!(page.texts("#audit tbody td:first-child").await?, ["duplicate", "leak"]);

            let names = async || page.texts("#rows tbody td:nth-child(5)").await;
            assert_eq!(names().await?, ["odd", "kept", "web", "twin", "typo", "odd"]);
            for expected in
                [["kept", "odd", "odd", "twin", "typo", "web"], ["web", "typo", "twin", "odd", "odd", "kept"]]
            {
                page.click("#rows th:nth-child(5) button").await?;
                assert_eq!(names().await?, expected);
            }
            page.type_into("#search", "<IMG default").await?;
            assert_eq!(page.texts("#rows tbody td:nth-child(6)").await?, [shown]);
            assert_eq!(page.read("document.querySelectorAll('img').length").await?, 0);

            for (scheme, colour) in [("light", "rgb(255, 255, 255)"), ("dark", "rgb(18, 22, 28)")] {
                page.prefer(scheme).await?;
                assert_eq!(page.read("getComputedStyle(document.body).backgroundColor").await?, colour);
            }
            page.check_quiet().await
        })
    })
}
