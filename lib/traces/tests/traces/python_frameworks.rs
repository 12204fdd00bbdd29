//! What the captured runs of CrewAI, LlamaIndex, AutoGen and Semantic Kernel do not show.

use std::sync::Arc;

use counterfoil_infer::{Placement, is_plain_span, place};
use counterfoil_proto::event::{Decision, Event, Likeness, Outcome, State};
use counterfoil_record::{Fact, unsealed, validate};
use counterfoil_traces::{events, from_json};
use serde_json::{Value, json};

const CREWAI: &str = "openinference.instrumentation.crewai";
const CREWAI_EVENTS: &str = "openinference.instrumentation.crewai._event_listener";
const LLAMA_INDEX: &str = "openinference.instrumentation.llama_index";
const LLAMA_INDEX_OWN: &str = "llamaindex.opentelemetry.tracer";
const AGENT_CHAT: &str = "openinference.instrumentation.autogen_agentchat";
const KIND: &str = "openinference.span.kind";

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

/// Spans run one after the other, in the order of their ids. The parent 0 is none.
fn span(id: u64, parent: u64, name: &str, pairs: &[(&str, &str)]) -> Value {
    json!({
        "traceId": "0af7651916cd43dd8448eb211c80319c",
        "spanId": format!("{id:016x}"),
        "parentSpanId": format!("{parent:016x}"),
        "name": name,
        "startTimeUnixNano": (10 * id).to_string(),
        "endTimeUnixNano": (10 * id + 5).to_string(),
        "attributes": attributes(pairs),
    })
}

fn throwing(mut span: Value, exception: &str) -> Value {
    span["events"] = json!([{"name": "exception", "attributes": attributes(&[("exception.type", exception)])}]);
    span
}

fn failed(mut span: Value) -> Value {
    span["status"] = json!({"code": 2});
    span
}

fn convert(scope: &str, spans: &[Value]) -> Vec<Event> {
    let request = json!({"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]});
    let read = events(from_json(request.to_string().as_bytes()).expect("a request"));
    read.map(|read| read.expect("an event").event).inspect(|event| validate(event).expect("well formed")).collect()
}

fn fact(index: usize, event: Event) -> Fact {
    Fact::new(index as u32, unsealed(event).0)
}

fn one(scope: &str, span: Value) -> Fact {
    fact(0, convert(scope, &[span]).remove(0))
}

fn placed(scope: &str, spans: &[Value]) -> Placement {
    let facts = convert(scope, spans).into_iter().enumerate().map(|(index, event)| Arc::new(fact(index, event)));
    place(&facts.collect::<Vec<_>>(), None)
}

fn agent(fact: &Fact) -> Option<&str> {
    Some(&fact.handover()?.to.as_ref()?.name)
}

fn state(fact: &Fact) -> Option<State> {
    Some(fact.handover()?.state())
}

fn outcome(fact: &Fact) -> Option<Outcome> {
    Some(fact.call()?.outcome())
}

fn unread(fact: &Fact) -> Option<Likeness> {
    Some(fact.unread()?.likeness())
}

fn handoff(fact: &Fact) -> Option<&[String]> {
    Some(&fact.traced.as_ref()?.handoff.as_ref()?.to)
}

/// The nearest agent above the span at `at`.
fn owner(placement: &Placement, at: usize) -> Option<&str> {
    std::iter::successors(Some(at), |at| placement.parents[*at].ok()).find_map(|at| agent(&placement.facts[at]))
}

fn delegation(scope: &str, arguments: &str, result: &str) -> Fact {
    let description = "Delegate a specific task to one of the following coworkers: Clerk, Senior\n, payer\n\
                       The input to this tool should be the coworker.";
    let tool = [(KIND, "TOOL"), ("tool.name", "Delegate work to coworker"), ("tool.description", description)];
    let content = [("input.value", arguments), ("output.value", result)];
    one(scope, span(1, 0, "Delegate work to coworker.run", &[&tool[..], &content].concat()))
}

#[test]
fn a_coworker_goes_by_its_role_however_the_model_spells_it() {
    for (asked, role) in [("PAYER ", "payer"), ("[\"payer\", \"x\"]", "payer"), ("clerk,  senior", "Clerk, Senior")] {
        assert_eq!(agent(&delegation(CREWAI, &json!({"coworker": asked}).to_string(), "done")), Some(role));
    }
}

#[test]
fn a_coworker_that_cannot_be_read_leaves_its_calls_in_doubt_with_no_model_call_to_show_it() {
    assert_eq!(unread(&delegation(CREWAI, r#"{"coworker": "nobody"}"#, "__REDACTED__")), Some(Likeness::Agent));
    let hidden = [(KIND, "TOOL"), ("tool.name", "Ask question to coworker"), ("input.value", "__REDACTED__")];
    let spans = [
        span(1, 0, "desk._execute_core", &[(KIND, "AGENT"), ("graph.node.id", "desk")]),
        span(2, 1, "Ask question to coworker.run", &hidden),
        span(3, 2, "pay.run", &[(KIND, "TOOL"), ("tool.name", "pay")]),
    ];
    assert!(placed(CREWAI, &spans).unowned.contains(&2));
}

#[test]
fn a_delegation_fails_by_its_result() {
    let asked = r#"{"coworker": "payer"}"#;
    let lost = delegation(CREWAI, asked, "\nError executing tool. coworker mentioned not found, it must be one of");
    assert_eq!(outcome(&lost), Some(Outcome::Failed));
    let broke = "Error executing task with agent 'payer'. Error: down";
    assert_eq!(state(&delegation(CREWAI, asked, broke)), Some(State::Failed));
    assert_eq!(outcome(&delegation(CREWAI_EVENTS, asked, broke)), Some(Outcome::Failed));
}

#[test]
fn a_crews_agent_is_never_named_after_its_task() {
    let name = "payer.Pay Ann Lee.execute";
    assert_eq!(
        agent(&one(CREWAI_EVENTS, span(1, 0, name, &[(KIND, "AGENT"), ("graph.node.id", "payer\n")]))),
        Some("payer")
    );
    assert_eq!(unread(&one(CREWAI_EVENTS, span(1, 0, name, &[(KIND, "AGENT")]))), Some(Likeness::Agent));
}

fn turn(id: u64, event: &str) -> Value {
    span(id, 1, "AgentWorkflow.run_agent_step", &[(KIND, "CHAIN"), ("input.value", &json!({"ev": event}).to_string())])
}

fn turn_of(id: u64, name: &str) -> Value {
    turn(id, &format!("AgentSetup(input=[], current_agent_name='{name}')"))
}

/// The step and the tool's span inside it.
fn tool_step(id: u64, tool: &str) -> [Value; 2] {
    [
        span(id, 1, "AgentWorkflow.call_tool", &[(KIND, "CHAIN")]),
        span(id + 1, id, "FunctionTool.acall", &[(KIND, "TOOL"), ("tool.name", tool)]),
    ]
}

fn workflow() -> Value {
    span(1, 0, "AgentWorkflow.run", &[(KIND, "CHAIN")])
}

#[test]
fn a_prompt_cannot_name_the_agent_of_a_turn() {
    let quoting = "AgentSetup(input=[text=\"x, current_agent_name='desk')\"], current_agent_name='payer')";
    assert_eq!(agent(&one(LLAMA_INDEX, turn(2, quoting))), Some("payer"));
    for cut in
        ["AgentSetup(input=[text=\"x, current_agent_name='desk')...", "AgentSetup(a=1, current_agent_name='de...')"]
    {
        let step = span(2, 1, "BaseWorkflowAgent.run_agent_step", &[("llamaindex.step.input_summary", cut)]);
        assert_eq!(unread(&one(LLAMA_INDEX_OWN, step)), Some(Likeness::Agent), "{cut}");
    }
}

#[test]
fn the_calls_of_an_unnamed_turn_are_not_given_to_the_agent_before_it() {
    let ([first, look_up], [second, pay]) = (tool_step(3, "look_up"), tool_step(6, "pay"));
    let placement =
        placed(LLAMA_INDEX, &[workflow(), turn_of(2, "desk"), first, look_up, turn(5, "__REDACTED__"), second, pay]);
    assert_eq!(owner(&placement, 3), Some("desk"));
    assert_ne!(owner(&placement, 6), Some("desk"));
    assert_eq!(Vec::from_iter(placement.unowned), [6]);
}

#[test]
fn a_call_whose_turn_began_in_another_trace_is_in_doubt() {
    let [step, pay] = tool_step(2, "pay");
    assert!(placed(LLAMA_INDEX, &[workflow(), step, pay, turn_of(4, "desk")]).unowned.contains(&2));
}

#[test]
fn turns_are_one_run_that_works_until_its_workflow_ends_and_fails_with_a_step() {
    let parse = |id| span(id, 1, "AgentWorkflow.parse_agent_output", &[(KIND, "CHAIN")]);
    let spans = [turn_of(2, "desk"), parse(3), turn_of(4, "desk"), failed(parse(5)), workflow()];
    let running = placed(LLAMA_INDEX, &spans[..3]);
    assert_eq!((state(&running.facts[0]), running.facts[0].event.end_time), (Some(State::Working), None));
    let ended = placed(LLAMA_INDEX, &spans);
    assert_eq!(Vec::from_iter(ended.facts.iter().filter_map(|fact| state(fact))), [State::Failed]);
    assert_eq!(ended.facts[0].event.end_time, ended.facts[3].event.end_time);
}

fn llama_call(tool: &str, arguments: &str, result: &str) -> Value {
    let pairs = [(KIND, "TOOL"), ("tool.name", tool), ("input.value", arguments), ("output.value", result)];
    span(1, 0, "FunctionTool.acall", &pairs)
}

#[test]
fn keyword_arguments_are_unwrapped_only_where_that_loses_nothing() {
    let kept =
        |arguments| json!(convert(LLAMA_INDEX, &[llama_call("pay", arguments, "{}")])[0].content)["arguments"].take();
    assert_eq!(kept(r#"{"kwargs": {"amount": 5}}"#), r#"{"amount": 5}"#);
    assert_eq!(kept(r#"{"args": [7], "kwargs": {}}"#), r#"{"args": [7], "kwargs": {}}"#);
}

#[test]
fn a_llama_index_call_may_fail_in_its_result_or_wait_for_a_person() {
    assert_eq!(outcome(&one(LLAMA_INDEX, llama_call("pay", "{}", r#"{"is_error":true}"#))), Some(Outcome::Failed));
    let refusal = r#"{"raw_output":"Agent x not found. Please select a valid agent to hand off to. Valid agents: a"}"#;
    let refused = one(LLAMA_INDEX, llama_call("handoff", r#"{"kwargs": {"to_agent": "x"}}"#, refusal));
    assert_eq!((outcome(&refused), handoff(&refused)), (Some(Outcome::Failed), None));
    let waiting = throwing(failed(llama_call("pay", "{}", "")), "workflows.runtime.types.results.WaitingForEvent");
    assert_eq!(outcome(&one(LLAMA_INDEX, waiting)), Some(Outcome::Unspecified));
}

#[test]
fn the_own_integration_names_a_tool_only_by_its_step() {
    let event = "ToolCall(tool_name='handoff', tool_kwargs={'to_agent': 'payer', 'reason': 'It is...";
    let summary = [("llamaindex.step.input_summary", event)];
    assert_eq!(handoff(&one(LLAMA_INDEX_OWN, span(1, 0, "FunctionTool.acall", &summary))), Some(&["payer".into()][..]));
    for inner in [span(1, 0, "FunctionTool.call", &summary), span(1, 0, "FunctionTool.acall", &[])] {
        assert_eq!(unread(&one(LLAMA_INDEX_OWN, inner)), Some(Likeness::Call));
    }
}

#[test]
fn an_autogen_agent_fails_by_an_exception_but_not_by_its_streams_cancellation() {
    let ended = |exception| {
        let stream = span(1, 0, "desk.on_messages_stream", &[(KIND, "AGENT")]);
        state(&one(AGENT_CHAT, throwing(stream, exception)))
    };
    assert_eq!(ended("openai.RateLimitError"), Some(State::Failed));
    assert_eq!(ended("asyncio.exceptions.CancelledError"), Some(State::Completed));
}

#[test]
fn an_autogen_call_is_read_by_its_result() {
    let call =
        |result| one(AGENT_CHAT, span(1, 0, "desk.x", &[(KIND, "TOOL"), ("tool.name", "x"), ("output.value", result)]));
    let handed = call("Transferred to payer, adopting the role of payer immediately.");
    assert_eq!(handoff(&handed), Some(&["payer".into()][..]));
    assert_eq!(handoff(&call("Transferred to Ann Lee, adopting the role of Ann Lee immediately.")), None);
    assert_eq!(outcome(&call("Error: tool 'x' not found in any workbench")), Some(Outcome::Failed));
}

#[test]
fn the_runtimes_recipient_is_an_agent_unless_a_team_registered_it() {
    let handling = |recipient: &str| {
        let destination = format!("{recipient}.(default)-A");
        let pairs = [
            ("messaging.operation", "process"),
            ("messaging.destination", &destination),
            ("recipient_agent_type", recipient),
        ];
        one("autogen SingleThreadedAgentRuntime", span(1, 0, "autogen process", &pairs))
    };
    assert_eq!(agent(&handling("tool_agent")), Some("tool_agent"));
    let member = handling("tool_agent_fa63de54-f23b-41d4-a84a-25393929bfff");
    assert_eq!((agent(&member), unread(&member)), (None, None));
}

#[test]
fn creating_an_autogen_agent_is_no_goal() {
    let pairs = [("gen_ai.operation.name", "create_agent"), ("gen_ai.agent.name", "desk")];
    assert!(is_plain_span(&convert("autogen-core", &[span(1, 0, "create_agent desk", &pairs)])[0]));
}

#[test]
fn semantic_kernels_own_words_for_a_model_call_are_the_conventions() {
    for (stated, operation) in [("chat.completions", "chat"), ("text_completions", "text_completion")] {
        let call = span(1, 0, stated, &[("gen_ai.operation.name", stated)]);
        let read = one("semantic_kernel.utils.telemetry.model_diagnostics.decorators", call);
        assert_eq!(read.step().map(|step| step.operation.as_str()), Some(operation));
    }
}

#[test]
fn the_span_with_the_arguments_stands_for_a_call_that_was_tried_once() {
    let own = [("gen_ai.operation.name", "execute_tool"), ("gen_ai.tool.name", "pay")];
    let spans = [
        span(1, 0, "desk.pay", &[(KIND, "TOOL"), ("tool.name", "pay"), ("input.value", r#"{"amount": 5}"#)]),
        span(2, 1, "execute_tool pay", &own),
        span(3, 1, "execute_tool pay", &own),
    ];
    let calls = |spans| Vec::from_iter(placed(AGENT_CHAT, spans).facts.iter().map(|fact| fact.call().is_some()));
    assert_eq!(calls(&spans[..2]), [true, false]);
    assert_eq!(calls(&spans), [false, true, true]);
}

#[test]
fn a_tool_that_another_tool_awaits_is_unread_where_it_has_that_tools_name() {
    let summary = [("llamaindex.step.input_summary", "ToolCall(tool_name='look', tool_kwargs={})")];
    let spans = [span(1, 0, "FunctionTool.acall", &summary), span(2, 1, "FunctionTool.acall", &summary)];
    let facts = placed(LLAMA_INDEX_OWN, &spans).facts;
    assert_eq!((outcome(&facts[0]), unread(&facts[1])), (Some(Outcome::Ok), Some(Likeness::Call)));
}

#[test]
fn a_call_is_denied_only_by_what_its_framework_says() {
    let standing = |fact: Fact| fact.call().map(|call| (call.decision(), call.outcome()));
    let mut thrown = span(1, 0, "pay", &[(KIND, "TOOL"), ("tool.name", "pay")]);
    let message = "Error running tool (non-fatal): {'tool_name': 'pay', 'error': 'It was manually rejected by user.'}";
    thrown["status"] = json!({"code": 2, "message": message});
    let thrown = one("openinference.instrumentation.openai_agents", thrown);
    assert_eq!(standing(thrown), Some((Decision::Unspecified, Outcome::Failed)));
    let said =
        [("gen_ai.operation.name", "execute_tool"), ("adk.experimental.response.source", "before_tool_callback")];
    let answered = one("gcp.vertex.agent", span(1, 0, "execute_tool pay", &said));
    assert_eq!(standing(answered), Some((Decision::Unspecified, Outcome::Unspecified)));
}
