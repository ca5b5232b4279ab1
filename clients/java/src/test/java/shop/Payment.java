package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.Id;
import jakarta.persistence.Version;
import java.util.UUID;

@Entity
class Payment {
    @Id
    @GeneratedValue
    public UUID id;
    @Version
    public Integer version;
    public int amount;
    public String note;

    public void setAmount(int amount) {
        this.amount = amount;
    }
}
