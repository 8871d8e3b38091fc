//! The console's files, which are compiled into the binary as they are written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "layout.css",
    "parts.css",
    "main.js",
    "api.js",
    "dom.js",
    "format.js",
    "highlight.js",
    "plot.js",
    "graph.js",
    "grid.js",
    "results.js",
    "pages/editor.js",
    "pages/queries.js",
    "pages/query.js",
    "pages/set-aside.js",
    "pages/sign-in.js",
];

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, content_type) = match name.rsplit('.').next() {
            Some("html") => (String::new(), "text/html; charset=utf-8"),
            Some("css") => (format!("console/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("console/{name}"), "image/svg+xml"),
            _ => (format!("console/{name}"), "text/javascript; charset=utf-8"),
        };
        let file = ([(header::CONTENT_TYPE, content_type)], text);
        router.route(&format!("/{path}"), get(file))
    })
}
