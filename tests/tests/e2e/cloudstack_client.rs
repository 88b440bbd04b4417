//! Berth's CloudStack client against a server on loopback, and against an independent client.

use std::time::SystemTime;

use berth_clouds::Trust;
use berth_clouds::cloudstack::{Client, Credentials, Network};
use berth_testbed::cloudstack::{API_KEY, Cloud, SECRET_KEY, Server};

use crate::harness::*;

async fn count(secret: &Value, trust: &Trust, network: &Network) -> Result<u64, String> {
    let count =
        async { Client::new(Credentials::from_secret(&secret.to_string())?, trust)?.free_addresses(network).await };
    count.await.map_err(|error| error.to_string())
}

fn network(id: &str) -> Network {
    Network { id: id.to_owned(), is_shared: false, is_in_project: id == "of-project" }
}

/// Checks a count, or the words of an error.
fn check(case: &str, outcome: Result<u64, String>, expected: Result<u64, &str>) {
    let is_right = match (&outcome, expected) {
        (Err(error), Err(words)) => error.contains(words) && !error.contains(API_KEY) && !error.contains(SECRET_KEY),
        (outcome, expected) => outcome.as_ref().ok() == expected.as_ref().ok(),
    };
    assert!(is_right, "{case}: expected {expected:?}, got {outcome:?}");
}

#[test]
fn each_type_of_network_is_counted_over_all_its_pages() -> Result<()> {
    block_on(async {
        let nic = |id: &str, ip: &str| json!({"networkid": id, "ipaddress": ip});
        let isolated = |id: &str| {
            let two = merge(nic(id, "10.1.0.5"), json!({"secondaryip": [{"ipaddress": "10.1.0.6"}]}));
            let instances = json!([{"nic": [two, nic("other", "10.1.0.9")]}, {"nic": [nic(id, "10.1.0.7")]}]);
            json!({"id": id, "type": "Isolated", "cidr": "10.1.0.0/27", "gateway": "10.1.0.1", "instances": instances})
        };
        let of_project = merge(isolated("of-project"), json!({"project": "shop"}));
        let others = [isolated("isolated"), of_project, json!({"id": "l2", "type": "L2"})];
        let shared = [("large", 700, 600), ("full", 0, 3), ("hidden", 0, 0)]
            .map(|(id, free, taken)| Cloud::shared(id, free, taken));
        let server = Server::start([shared, others].concat(), None)?;
        for max_page_size in [None, Some(7)] {
            server.cloud.lock().max_page_size = max_page_size;
            for (id, expected) in [
                ("large", Ok(700)),
                ("full", Ok(0)),
                ("hidden", Err("may not be allowed to see them")),
                ("isolated", Ok(26)),
                ("of-project", Ok(26)),
                ("l2", Err("no IPv4 subnet")),
                ("a b&c=é", Err("listNetworks with error 431")),
            ] {
                check(id, count(&server.secret(json!({})), &Trust::default(), &network(id)).await, expected);
            }
        }
        Ok(())
    })
}

#[test]
fn each_failure_is_named_and_shows_no_key() -> Result<()> {
    block_on(async {
        let server = Server::start(vec![Cloud::shared("n", 4, 1)], None)?;
        let limited = |wait: u32| {
            (429, format!("The given user has reached his/her account api limit, please retry after [{wait}] ms."))
        };
        let (url, echo) = (&server.url, format!("cannot run apiKey={API_KEY}"));
        for (case, secret, failures, expected) in [
            (
                "as files are saved",
                json!({"api-url": format!("{url}\n"), "secret-key": format!("{SECRET_KEY}\r\n")}),
                vec![],
                Ok(4),
            ),
            ("another secret", json!({"secret-key": "wrong"}), vec![], Err("refused the credentials with error 401")),
            ("no key", json!({"api-key": null}), vec![], Err("it has no api-key")),
            ("no scheme", json!({"api-url": "cloud/client/api"}), vec![], Err("its api-url is not like")),
            ("another path", json!({"api-url": url.replace("/api", "")}), vec![], Err("check api-url")),
            ("a brief limit", json!({}), vec![limited(20); 3], Ok(4)),
            ("a lasting limit", json!({}), vec![limited(20); 4], Err("limits the rate")),
            ("a long limit", json!({}), vec![limited(60_000)], Err("limits the rate")),
            (
                "a fault",
                json!({}),
                vec![(530, "the database\nis down".to_owned())],
                Err(r#"error 530: "the database\nis down""#),
            ),
            ("an echo", json!({}), vec![(530, echo)], Err("error 530")),
        ] {
            server.cloud.lock().failures = failures;
            check(case, count(&server.secret(secret), &Trust::default(), &network("n")).await, expected);
        }
        server.cloud.lock().is_silent = true;
        check(
            "silence",
            count(&server.secret(json!({})), &Trust::default(), &network("n")).await,
            Err("no answer within 10 s"),
        );
        Ok(())
    })
}

#[test]
fn a_certificate_is_verified_unless_the_secret_says_otherwise() -> Result<()> {
    block_on(async {
        let (ca, directory) = (TestCa::new()?, Scratch::new()?);
        let (server, file) =
            (Server::start(vec![Cloud::shared("n", 4, 1)], Some(&ca))?, directory.path().join("ca.crt"));
        std::fs::write(&file, ca.pem())?;
        let (public, private) = (Trust::default(), Trust::with_file(&file)?);
        for (verify, trust, expected) in [
            (None, &public, Err("UnknownIssuer")),
            (Some("true"), &public, Err("UnknownIssuer")),
            (Some("no idea"), &public, Err("UnknownIssuer")),
            (Some("false"), &public, Ok(4)),
            (None, &private, Ok(4)),
        ] {
            check(
                &format!("{verify:?}"),
                count(&server.secret(json!({"verify-ssl": verify})), trust, &network("n")).await,
                expected,
            );
        }
        Ok(())
    })
}

/// Lists a network with the other client, and then prints its signature of each query.
const OTHER_CLIENT: &str = r#"
import cs, sys, urllib.parse
client = cs.CloudStack(*sys.argv[1:4])
print(len(client.listPublicIpAddresses(networkid="n", allocatedonly="false", forvirtualnetwork="false", listall="true", fetch_list=True)))
for line in sys.stdin:
    query = dict(urllib.parse.parse_qsl(line.strip(), keep_blank_values=True))
    del query["signature"]
    client._sign(query)
    print(query["signature"])
"#;

#[test]
fn signatures_are_those_of_an_independent_client() -> Result<()> {
    needing_python("cs", || {
        block_on(async {
            let server = Server::start(vec![Cloud::shared("n", 600, 1)], None)?;
            let credentials = Credentials::from_secret(&server.secret(json!({})).to_string())?;
            let values = ["plain", "", "Two Words", "a+b=c&d", "*-._/:,;@", "100%", "zône 日本", "[]{}'\"!()"];
            let urls = values.map(|id| {
                credentials.sign("listNetworks", &[("id", id), ("page", "1"), ("pagesize", "9")], SystemTime::now())
            });
            let queries = urls.each_ref().map(|url| url.split_once('?').unwrap().1);
            let ours = queries.map(|query| form_urlencoded::parse(query.as_bytes()).last().unwrap().1.into_owned());
            let mut python = std::process::Command::new(PYTHON);
            python.env_clear().env("PYTHONUTF8", "1").args(["-c", OTHER_CLIENT, &server.url, API_KEY, SECRET_KEY]);
            let printed = output(python, &queries.join("\n")).await?;
            assert_eq!(Vec::from_iter(printed.lines()), [&["601".to_owned()][..], &ours].concat());
            Ok(())
        })
    })
}
