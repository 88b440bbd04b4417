//! The kubeconfigs that people have on their laptops. Each that is to work is first shown to work with kubectl.

use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

/// Writes the administrator's kubeconfig as `laptop`, with these changes to its cluster, and maybe another user.
fn write_laptop(bed: &Testbed, cluster: Value, user: Option<Value>) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&std::fs::read(bed.kubeconfig())?)?;
    config["clusters"][0]["cluster"] = merge(config["clusters"][0]["cluster"].take(), cluster);
    user.into_iter().for_each(|user| config["users"][0]["user"] = user);
    Ok(std::fs::write(bed.directory().join("laptop"), config.to_string())?)
}

/// `prefix` has variables for both commands.
async fn both_connect(bed: &Testbed, prefix: &str) -> Result<()> {
    bed.shell(&format!("export KUBECONFIG=laptop {prefix}; kubectl get macpools; berth status")).await.map(drop)
}

async fn refusal(bed: &Testbed, prefix: &str) -> Result<String> {
    bed.shell(&format!("export KUBECONFIG=laptop {prefix}; ! berth status")).await
}

/// Reads a request for a tunnel, by HTTP or SOCKS5, from the user `me` with the password `p@ss`. Returns its target.
async fn accept_tunnel(client: &mut BufReader<impl AsyncRead + AsyncWrite + Unpin>) -> Result<String> {
    if client.fill_buf().await?.first() != Some(&5) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        let is_known = head.contains(&format!("Basic {}", STANDARD.encode("me:p@ss")));
        client.write_all(format!("HTTP/1.1 {}\r\n\r\n", if is_known { "200 OK" } else { "407 No" }).as_bytes()).await?;
        return head.split(' ').nth(1).filter(|_| is_known).map(String::from).context("a stranger");
    }
    let counted = async |client: &mut BufReader<_>, skipped: usize| {
        client.read_exact(&mut vec![0; skipped]).await?;
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await.map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    counted(client, 1).await?;
    client.write_all(&[5, 2]).await?;
    ensure!([counted(client, 1).await?, counted(client, 0).await?] == ["me", "p@ss"], "a stranger");
    client.write_all(&[1, 0]).await?;
    let target = format!("{}:{}", counted(client, 4).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(target)
}

async fn tunnel(client: impl AsyncRead + AsyncWrite + Unpin, server: SocketAddr) -> Result<()> {
    let mut client = BufReader::new(client);
    ensure!(accept_tunnel(&mut client).await? == format!("{HIDDEN}:6443"), "another target");
    Ok(tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)?)
}

/// The API server's name behind the proxy, which only the proxy can resolve.
const HIDDEN: &str = "api.invalid";

async fn serve_proxy(server: SocketAddr, tls: Option<Arc<rustls::ServerConfig>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind((server.ip(), 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let tls = tls.clone().map(tokio_rustls::TlsAcceptor::from);
            tokio::spawn(async move {
                match tls {
                    Some(tls) => tunnel(tls.accept(client).await?, server).await,
                    None => tunnel(client, server).await,
                }
            });
        }
    });
    Ok(address)
}

#[test]
fn the_api_server_is_reached_through_each_kind_of_proxy() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let (server, ca): (SocketAddr, _) = (bed.url().trim_start_matches("https://").parse()?, TestCa::new()?);
        let (plain, tls) = (serve_proxy(server, None).await?, ca.server(&server.ip().to_string())?);
        let secure = serve_proxy(server, Some(tls)).await?;
        std::fs::write(
            bed.directory().join("cas"),
            std::fs::read_to_string(bed.directory().join("ca.crt"))? + &ca.pem(),
        )?;
        let hidden = json!({"server": format!("https://{HIDDEN}:6443"), "tls-server-name": server.ip(), "certificate-authority": "cas"});
        let through = |url: String| write_laptop(bed, merge(hidden.clone(), json!({"proxy-url": url})), None);
        for (scheme, proxy) in [("http", plain), ("https", secure), ("socks5", plain)] {
            through(format!("{scheme}://me:p%40ss@{proxy}"))?;
            both_connect(bed, "NO_PROXY='*'").await.context(scheme)?;
        }
        through(format!("http://me:secret@{plain}"))?;
        let said = refusal(bed, "").await?;
        assert!(said.contains(&format!("required (through the proxy {plain})")) && !said.contains("secret"), "{said}");
        through(format!("ftp://{plain}"))?;
        assert!(refusal(bed, "").await?.contains("must start with http://, https:// or socks5://"));

        write_laptop(bed, hidden.clone(), None)?;
        both_connect(bed, &format!("HTTPS_PROXY=http://me:p%40ss@{plain} NO_PROXY=.example,")).await?;
        // This proxy would refuse the server's real address.
        write_laptop(bed, json!({"server": server}), None)?;
        bed.shell(&format!("KUBECONFIG=laptop HTTPS_PROXY=http://{plain} berth status")).await.map(drop)
    })
}

#[test]
fn an_exec_plugin_is_run_once_and_its_failures_are_explained() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let config: Value = serde_json::from_slice(&std::fs::read(bed.kubeconfig())?)?;
        let version = "client.authentication.k8s.io/v1";
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]});
        let plugin = |command: &str, script: &str| {
            let exec =
                json!({"apiVersion": version, "command": command, "args": ["-c", script], "interactiveMode": "Never"});
            write_laptop(bed, json!({}), Some(json!({"exec": merge(exec, json!({"installHint": "brew install it"}))})))
        };
        plugin("sh", &format!("echo >> runs; echo '{answer}'"))?;
        both_connect(bed, "").await?;
        assert_eq!(bed.shell("rm runs; berth status --kubeconfig laptop > /dev/null 2>&1; wc -l < runs").await?, "1\n");
        let expired = merge(answer.clone(), json!({"status": {"expirationTimestamp": "2000-01-01T00:00:00Z"}}));
        let fails_later = format!("test -e ran && echo secret && exit 4; touch ran; echo '{expired}'");
        for (command, script, words) in [
            ("sh", &*fails_later, "ended with exit status: 4"),
            ("no-such-plugin", "", r#"cannot run the exec plugin "no-such-plugin": No such file"#),
            ("no-such-plugin", "", "; brew install it"),
            ("sh", "echo secret; echo log in first >&2; exit 3", "ended with exit status: 3. log in first"),
            ("sh", "echo secret", "printed no ExecCredential"),
        ] {
            plugin(command, script)?;
            let said = refusal(bed, "").await?;
            assert!(said.contains(words) && !said.contains("secret"), "{said}");
        }
        Ok(())
    })
}

#[test]
fn a_server_whose_certificate_is_a_cas_and_a_dropped_auth_provider_are_explained() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let (ca, ip) = (TestCa::new()?, bed.net.next());
        let tls = axum_server::tls_rustls::RustlsConfig::from_config(ca.as_server()?);
        tokio::spawn(
            axum_server::bind_rustls(SocketAddr::from((ip, 26443)), tls).serve(axum::Router::new().into_make_service()),
        );
        eventually("it listens", async || Ok(TcpStream::connect((ip, 26443)).await?)).await?;
        let trusted = json!({"certificate-authority": null, "certificate-authority-data": STANDARD.encode(ca.pem())});
        write_laptop(bed, merge(trusted, json!({"server": format!("https://{ip}:26443")})), None)?;
        assert!(refusal(bed, "").await?.contains("invalid peer certificate: it is a CA's own"));
        for (name, advice) in [("gcp", "gke-gcloud-auth-plugin"), ("azure", "kubelogin")] {
            write_laptop(bed, json!({}), Some(json!({"auth-provider": {"name": name, "config": {}}})))?;
            assert!(refusal(bed, "").await?.contains(advice), "{name}");
        }
        Ok(())
    })
}

#[test]
fn a_missing_kubeconfig_is_passed_over_in_a_list_and_named_when_alone() -> Result<()> {
    with_chart(json!({}), async |bed| {
        std::fs::write(
            bed.directory().join("blank"),
            r#"{"apiVersion": "v1", "kind": "Config", "current-context": ""}"#,
        )?;
        both_connect(bed, "KUBECONFIG=gone::blank:kubeconfig").await?;
        assert!(refusal(bed, "KUBECONFIG=gone:lost").await?.contains("there is no kubeconfig gone or lost"));
        Ok(())
    })
}

/// An OIDC issuer that takes each refresh token once.
struct Issuer {
    url: String,
    key: EcdsaKeyPair,
    refreshes: Mutex<u32>,
}

impl Issuer {
    fn token(&self, expires: u64) -> Result<String> {
        let claims =
            json!({"iss": self.url, "aud": "kubernetes", "sub": "me", "groups": ["system:masters"], "exp": expires});
        let signed = [json!({"alg": "ES256"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes())?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    fn answer(&self, path: &str, body: &str) -> Result<Value> {
        let (url, point) = (&self.url, self.key.public_key().as_ref());
        let [x, y] = [&point[1..33], &point[33..]].map(|half| URL_SAFE_NO_PAD.encode(half));
        match path {
            "/keys" => Ok(json!({"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "x": x, "y": y}]})),
            "/token" => {
                let mut count = self.refreshes.lock();
                ensure!(body.contains(&format!("refresh_token=r{count}")), "it is spent");
                *count += 1;
                Ok(json!({"access_token": "a", "id_token": self.token(FUTURE)?, "refresh_token": format!("r{count}")}))
            }
            _ => {
                Ok(json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "token_endpoint": format!("{url}/token")}))
            }
        }
    }

    /// It has a thread of its own, since the API server starts before the test does.
    fn start(ca: &TestCa) -> Result<Arc<Self>> {
        let (listener, tls) = (std::net::TcpListener::bind("127.0.0.1:0")?, ca.server("127.0.0.1")?);
        let (url, key) =
            (format!("https://{}", listener.local_addr()?), EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?);
        let issuer = Arc::new(Self { url, key, refreshes: Mutex::new(0) });
        let served = issuer.clone();
        let answer = move |uri: http::Uri, body: String| async move {
            served.answer(uri.path(), &body).map(axum::Json).map_err(|_| http::StatusCode::BAD_REQUEST)
        };
        listener.set_nonblocking(true)?;
        std::thread::spawn(|| {
            block_on(async {
                let server =
                    axum_server::from_tcp_rustls(listener, axum_server::tls_rustls::RustlsConfig::from_config(tls))?;
                Ok(server.serve(axum::Router::new().fallback(answer).into_make_service()).await?)
            })
        });
        Ok(issuer)
    }
}

/// In 2100.
const FUTURE: u64 = 4_102_444_800;

/// OpenSSL makes version 1 by default before 3.2, and from then on if it is asked.
const VERSION_1: &str = "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out clients.crt -subj /CN=clients
    openssl req -new -newkey rsa:2048 -nodes -keyout me.key -subj /CN=me/O=system:masters -out me.csr
    sign() { openssl \"$@\" -in me.csr -CA clients.crt -CAkey ca.key -out me.crt; }
    sign req -x509v1 || sign x509 -req
    openssl x509 -in me.crt -noout -text | grep -q 'Version: 1'";

#[test]
fn oidc_tokens_and_version_1_certificates_log_in() -> Result<()> {
    needing(&["openssl"], || {
        let (files, ca) = (Scratch::new()?, TestCa::new()?);
        let (issuer, at) = (Issuer::start(&ca)?, |name: &str| files.path().join(name).display().to_string());
        std::fs::write(at("issuer.crt"), ca.pem())?;
        let made = std::process::Command::new("sh").args(["-ec", VERSION_1]).current_dir(files.path()).output()?;
        ensure!(made.status.success(), "{made:?}");
        let flags = format!(
            "--client-ca-file={} --oidc-ca-file={} --oidc-issuer-url={} --oidc-client-id=kubernetes \
             --oidc-groups-claim=groups --oidc-signing-algs=ES256",
            at("clients.crt"),
            at("issuer.crt"),
            issuer.url
        );
        let setup =
            Setup { crds: &[], api_server_flags: flags.split(' ').map(String::from).collect(), ..Setup::default() };
        on_own_cluster(setup, async |bed| {
            bed.apply_crds().await?;
            let (certificate, key) = (at("me.crt"), STANDARD.encode(std::fs::read(at("me.key"))?));
            write_laptop(bed, json!({}), Some(json!({"client-certificate": certificate, "client-key-data": key})))?;
            both_connect(bed, "").await?;

            let log_in = |expires, refresh: &str| {
                let config = json!({
                    "idp-issuer-url": issuer.url, "idp-certificate-authority": at("issuer.crt"),
                    "client-id": "kubernetes", "id-token": issuer.token(expires)?, "refresh-token": refresh,
                });
                write_laptop(bed, json!({}), Some(json!({"auth-provider": {"name": "oidc", "config": config}})))
            };
            log_in(FUTURE, "r0")?;
            eventually("the API server has the issuer's keys", async || both_connect(bed, "").await).await?;
            log_in(1, "r0")?;
            bed.shell("berth status --kubeconfig laptop; grep -q 'refresh-token: r1' laptop").await?;
            log_in(1, "r0")?;
            assert!(refusal(bed, "").await?.contains("id-token has expired, and kubectl did not refresh it"));
            assert_eq!(*issuer.refreshes.lock(), 1);
            Ok(())
        })
    })
}
