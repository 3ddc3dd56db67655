from workbench.guardrails import GuardrailRequest, Verdict


def no_promises(request: GuardrailRequest) -> Verdict | None:
    return Verdict.retry("It promises.") if "promise" in request.text else None
