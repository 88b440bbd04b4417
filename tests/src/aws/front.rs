//! What EC2 does and moto does not: it stands in front of moto, and fails, pages, lags and shows blackholes.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::Moto;
use crate::harness::*;

#[derive(Default)]
pub struct Faults {
    /// A call whose parameters or signature have all of these words gets the error with this code.
    pub errors: Vec<(Vec<String>, &'static str)>,
    /// Tables are listed one to a page, in this order. An unknown ID makes an empty page.
    pub pages: Vec<String>,
    /// Lists of tables show what the last one did.
    pub is_lagging: bool,
    /// The destinations whose routes are blackholes until they are replaced.
    pub blackholes: BTreeSet<String>,
    /// Each call's parameters, and then its signature.
    pub calls: Vec<String>,
    last_list: String,
}

fn blackhole(xml: &str, destinations: &BTreeSet<String>) -> String {
    let item = |item: &str| match destinations.iter().any(|cidr| item.contains(&format!(">{cidr}<"))) {
        true => item.replace("<state>active<", "<state>blackhole<"),
        false => item.to_owned(),
    };
    xml.split_inclusive("</item>").map(item).collect()
}

async fn answer(moto: &Moto, faults: &Mutex<Faults>, headers: HeaderMap, mut body: String) -> Result<(u16, String)> {
    let pairs = Vec::from_iter(form_urlencoded::parse(body.as_bytes()).map(|(name, value)| format!("{name}={value}")));
    let call = format!("{} {:?}", pairs.join(" "), headers.get("authorization"));
    let (is_list, mut next) = (call.contains("DescribeRouteTables"), String::new());
    {
        let faults = &mut *faults.lock();
        faults.calls.push(call.clone());
        if let Some((_, code)) = faults.errors.iter().find(|(words, _)| words.iter().all(|word| call.contains(word))) {
            let error = format!("<Error><Code>{code}</Code><Message>As the test asked.</Message></Error>");
            return Ok((400, format!("<Response><Errors>{error}</Errors></Response>")));
        }
        if is_list && faults.is_lagging {
            return Ok((200, faults.last_list.clone()));
        }
        faults.blackholes.retain(|cidr| !(call.contains("ReplaceRoute") && call.contains(cidr)));
        let page = pairs.iter().find_map(|pair| pair.strip_prefix("NextToken=page+")).map_or(Ok(0), str::parse)?;
        if let Some(table) = faults.pages.get(page).filter(|_| is_list) {
            body += &format!("&Filter.2.Name=route-table-id&Filter.2.Value.1={table}");
            next.extend((page + 1 < faults.pages.len()).then(|| format!("<nextToken>page+{}</nextToken>", page + 1)));
        }
    }
    let mut headers = headers;
    headers.remove("content-length");
    let (code, xml) = moto.send("/", headers, body).await?;
    if !is_list {
        return Ok((code, xml));
    }
    let faults = &mut *faults.lock();
    faults.last_list = blackhole(&xml, &faults.blackholes).replace("<requestId>", &(next + "<requestId>"));
    Ok((code, faults.last_list.clone()))
}

/// It stops with the test's runtime. Returns its URL.
pub(super) async fn serve(moto: Arc<Moto>, faults: Arc<Mutex<Faults>>) -> Result<String> {
    let handle = move |headers, body| async move {
        let (code, xml) = answer(&moto, &faults, headers, body).await.unwrap_or_else(|error| (502, error.to_string()));
        (StatusCode::from_u16(code).unwrap_or_default(), xml)
    };
    serve_on_loopback(Router::new().fallback(handle)).await
}

pub async fn serve_on_loopback(router: Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}
