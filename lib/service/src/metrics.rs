//! The body of `GET /metrics`.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use prometheus_client::{encoding::text, metrics::gauge::ConstGauge, registry::Registry};

/// Gauges, each a name, a description and a value, in OpenMetrics text.
pub fn gauges<const N: usize>(gauges: [(&str, &str, u64); N]) -> impl IntoResponse + use<N> {
    let (mut registry, mut body) = (Registry::with_prefix("counterfoil"), String::new());
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let encoded = text::encode(&mut body, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    encoded.map(|()| ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body))
}
