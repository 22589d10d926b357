def send_mail(to: str, text: str) -> None:
    pass
