//! What an address is sent.

use counterfoil_proto::ledger::{Alert, Topic};
use counterfoil_record::text::{count, plain};
use counterfoil_tlog::Hash;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{console::page_of, core::topic_name};

/// Slack takes about a message a second, of at most 50 blocks.
const SLACK_ALERTS: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Form {
    #[default]
    Standard,
    Slack,
}

impl Form {
    /// How many alerts may share a message.
    pub fn most_alerts(self) -> usize {
        match self {
            Self::Standard => 1,
            Self::Slack => SLACK_ALERTS,
        }
    }
}

pub(super) struct Message {
    pub id: String,
    pub body: String,
}

/// The ledger as its messages name it.
pub(super) struct Source {
    pub origin: String,
    pub public_url: String,
}

impl Source {
    /// The message for `alerts`, of which there are from one to [`Form::most_alerts`].
    pub fn message(&self, form: Form, alerts: &[Alert]) -> Message {
        let body = match form {
            Form::Standard => self.standard(&alerts[0]),
            Form::Slack => self.slack(alerts),
        };
        Message { id: self.id(alerts), body: body.to_string() }
    }

    /// A restored ledger gives a cursor again, but at another time.
    fn id(&self, alerts: &[Alert]) -> String {
        let each: Vec<_> = alerts.iter().map(|it| json!([it.cursor, it.time, it.goal])).collect();
        format!("msg_{:.32}", Hash::of(&[json!([self.origin, each]).to_string().as_bytes()]).hex())
    }

    fn link(&self, alert: &Alert) -> String {
        format!("{}{}", self.public_url, page_of(alert))
    }

    fn standard(&self, alert: &Alert) -> Value {
        let mut data = json!(alert);
        data["url"] = self.link(alert).into();
        json!({"type": format!("counterfoil.{}", topic_name(alert.topic())), "timestamp": alert.time, "data": data})
    }

    /// Users' text stands only in `plain_text`, in which Slack looks for no mention, link or markup.
    fn slack(&self, alerts: &[Alert]) -> Value {
        let blocks = |alert: &Alert| {
            let goal = if alert.goal.is_empty() { String::new() } else { format!(" in {:.100}", plain(&alert.goal)) };
            let rule = if alert.rule.is_empty() { String::new() } else { format!(" ({})", alert.rule) };
            // A block takes 3,000 characters, and escaping makes five of one.
            let said = escape(&format!("{}{rule}{goal}\n{:.460}", title(alert.topic()), plain(&alert.message)));
            let link = format!("<{}|Open in the console>", escape(&self.link(alert)));
            [
                json!({"type": "section", "text": {"type": "plain_text", "text": said, "emoji": false}}),
                json!({"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": true}]}),
            ]
        };
        let summary = match alerts {
            [alert] => title(alert.topic()).into(),
            _ => count(alerts.len(), "alert"),
        };
        json!({
            "text": format!("Counterfoil: {summary}"),
            "blocks": alerts.iter().flat_map(blocks).collect::<Value>(),
            "unfurl_links": false,
        })
    }
}

fn title(topic: Topic) -> &'static str {
    match topic {
        Topic::Finding => "A rule is broken",
        Topic::Denial => "A request was denied",
        Topic::Held => "A request waits for a person",
        Topic::StopFailed => "A stop has failed",
        Topic::Silent => "Work has gone silent",
        Topic::Deadline => "An incident's report is due",
        Topic::Alarm => "An alarm",
        Topic::Unspecified => "An alert",
    }
}

/// `text` without Slack's three control characters.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
