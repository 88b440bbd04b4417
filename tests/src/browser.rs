//! A real Chromium, driven by WebDriver. It can resolve no host.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

pub const PROGRAMS: &[&str] = &["chromium", "chromedriver"];

/// The browser ends when its driver does, which closes the pipe between them.
pub struct Browser {
    driver: Api,
    session: String,
    _process: Process,
}

impl Browser {
    pub async fn start(directory: &Path) -> Result<Self> {
        let mut command = Command::new(tools::path("chromedriver")?);
        command.arg("--port=0").env("HOME", directory).env("TMPDIR", directory);
        let process = Process::start(&mut command, directory.join("chromedriver.log"))?;
        let port = async || {
            let log = process.logged()?;
            Ok(log
                .split_once("successfully on port ")
                .and_then(|(_, rest)| rest.split_once('.'))
                .context(log.clone())?
                .0
                .to_owned())
        };
        let driver = Api::at(&format!("http://127.0.0.1:{}", eventually("the driver listens", port).await?))?;
        let mut arguments = Vec::from_iter(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync \
             --disable-component-update --disable-dev-shm-usage --remote-debugging-pipe --window-size=1280,1300"
                .split(' '),
        );
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND");
        arguments.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": tools::path("chromium")?, "args": arguments});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = driver.call("POST", "/session", Some(&json!({"capabilities": {"alwaysMatch": wanted}}))).await?;
        let session = text(&session.body["value"]["sessionId"]).with_context(|| session.body.to_string())?.to_owned();
        // The first page that a browser draws also pays for starting it, and for finding the fonts.
        let (browser, first) = (Self { driver, session, _process: process }, directory.join("first.html"));
        std::fs::write(&first, "<!doctype html><title>First</title><p style='font-family: system-ui'>First")?;
        browser.open(&first).await.map(|_| browser)
    }

    async fn order(&self, path: &str, body: Value) -> Result<Value> {
        let mut reply = self.driver.call("POST", &format!("/session/{}/{path}", self.session), Some(&body)).await?;
        ensure!(reply.code == 200, "{path}: {}", reply.body["value"]["message"]);
        Ok(reply.body["value"].take())
    }

    /// Returns how long the page took until it was first drawn whole.
    pub async fn open(&self, page: &Path) -> Result<Duration> {
        self.order("url", json!({"url": format!("file://{}", page.display())})).await?;
        let drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";
        Ok(Duration::from_secs_f64(self.read(drawn).await?.as_f64().context("no time")? / 1000.0))
    }

    pub async fn read(&self, expression: &str) -> Result<Value> {
        self.order("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// The text of each element that matches.
    pub async fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let all = format!(
            "[...document.querySelectorAll({})].map(one => one.innerText.replaceAll('\\t', '|'))",
            json!(selector)
        );
        Ok(serde_json::from_value(self.read(&all).await?)?)
    }

    async fn find(&self, selector: &str) -> Result<(Value, String)> {
        let element = self.order("element", json!({"using": "css selector", "value": selector})).await?;
        let id =
            element.as_object().and_then(|fields| fields.values().next()?.as_str()).context("no element")?.to_owned();
        Ok((element, id))
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        self.order(&format!("element/{}/click", self.find(selector).await?.1), json!({})).await.map(drop)
    }

    pub async fn type_into(&self, selector: &str, text: &str) -> Result<()> {
        self.order(&format!("element/{}/value", self.find(selector).await?.1), json!({"text": text})).await.map(drop)
    }

    pub async fn hover(&self, selector: &str) -> Result<()> {
        let step = json!({"type": "pointerMove", "origin": self.find(selector).await?.0, "x": 0, "y": 0});
        self.order("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": [step]}]}))
            .await
            .map(drop)
    }

    /// `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.order("goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": features})).await.map(drop)
    }

    /// Fails if the page has logged anything, as an error or a blocked request does, or has loaded anything.
    pub async fn check_quiet(&self) -> Result<()> {
        let log = self.order("se/log", json!({"type": "browser"})).await?;
        let loaded = self.read("performance.getEntriesByType('resource').map(one => one.name)").await?;
        ensure!(log == json!([]) && loaded == json!([]), "{log} {loaded}");
        Ok(())
    }
}
